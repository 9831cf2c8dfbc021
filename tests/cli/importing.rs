use serde_json::{Value, json};

use crate::shell::{Shell, annotations, machine, merged, secret};
use crate::support::simulator::{BootOverride, ImageServer, Options, Power, SimulatedBmc};

const DETACHED: &str = "baremetalhost.metal3.io/detached";
const SOURCE_URL: &str = "http://127.0.0.1:9/ironic/boot.iso";
/// The daemon sets this only after it has read the machine and its drive.
const EXAMINED: &str = "condition=ImageRead=Unknown";

async fn running_machine() -> SimulatedBmc {
    let bmc = SimulatedBmc::start(Options::default()).await.expect("a simulator");
    bmc.set_power(0, Power::On);
    bmc.set_media(0, Some(SOURCE_URL));
    bmc.edit_machine(0, |machine| machine.boot_override = BootOverride::new("Cd", "Continuous"));
    bmc
}

/// A running, detached host in namespace `rack`, its Secret and its HardwareData, as baremetal-operator leaves them.
fn exported(name: &str, bmc: &SimulatedBmc, changes: Value) -> Vec<Value> {
    let [host, login] = machine(name, bmc, SOURCE_URL);
    let at_source = |finalizer: &str| {
        json!({"metadata": {
            "namespace": "rack", "uid": format!("{name}-{finalizer}"), "resourceVersion": "90210",
            "creationTimestamp": "2025-01-01T00:00:00Z", "finalizers": [format!("baremetalhost.metal3.io{finalizer}")],
        }})
    };
    let owner =
        json!({"apiVersion": host["apiVersion"], "kind": host["kind"], "name": name, "uid": format!("{name}-")});
    let owned = |object| merged(object, json!({"metadata": {"ownerReferences": [owner]}}));
    let hardware = json!({"hostname": format!("{name}.example"), "cpu": {"clockMegahertz": 2400, "count": 4}});
    let inventory = json!({
        "apiVersion": host["apiVersion"], "kind": "HardwareData", "metadata": {"name": name}, "spec": {"hardware": hardware},
    });
    let status = json!({
        "errorCount": 0, "errorMessage": "", "hardware": hardware, "lastUpdated": "2025-01-01T00:00:00Z",
        "operationalStatus": "detached", "poweredOn": true,
        "provisioning": {"ID": "1", "state": "provisioned", "bootMode": "UEFI", "image": host["spec"]["image"]},
    });
    let additions = [at_source(""), annotations(json!({DETACHED: ""})), json!({"status": status}), changes];
    vec![
        additions.into_iter().fold(host, merged),
        owned(merged(inventory, at_source("/hardwareData"))),
        owned(merged(login, at_source("/secret"))),
    ]
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

#[tokio::test]
async fn running_hosts_are_adopted_with_no_write_but_logging_in_and_out() {
    let (mut shell, bmcs) = (Shell::start().await, [running_machine().await, running_machine().await]);
    let export = list(&[exported("a", &bmcs[0], json!({})), exported("b", &bmcs[1], json!({}))].concat());

    let rehearsed = shell.pipe("import -f - --dry-run", &export).await.ok();
    assert!(rehearsed.contains("rack/a: would be adopted as provisioned") && !rehearsed.contains("delete"));
    shell.run("get ns rack").await.error();

    let said = shell.pipe("import -f -", &export).await.ok();
    assert!(said.contains("rack/b: adopted as provisioned") && said.contains("kubectl delete -n rack bmh b"), "{said}");
    shell.wait("bmh -n rack --all", EXAMINED).await;
    let host = shell.get("bmh -n rack a").await;
    assert_eq!(host["status"]["provisioning"]["state"], "provisioned");
    assert_eq!(host["status"]["operationalStatus"], "OK");
    assert_eq!(host["status"]["hardware"]["hostname"], "a.example");
    for companion in ["secret", "hardwaredata"] {
        let owners = &shell.get(&format!("{companion} -n rack a")).await["metadata"]["ownerReferences"];
        assert_eq!((owners.as_array().unwrap().len(), &owners[0]["uid"]), (1, &host["metadata"]["uid"]), "{companion}");
    }

    assert!(shell.pipe("import -f -", &export).await.ok().contains("rack/a: already here, left as it is"));
    assert_eq!(shell.get("bmh -n rack a").await["metadata"]["uid"], host["metadata"]["uid"]);
    shell.daemon.terminate().await;
    for bmc in &bmcs {
        assert_eq!((bmc.machine_writes(), bmc.login_attempts(), bmc.open_sessions()), (vec![], 1, 0));
    }
}

#[tokio::test]
async fn a_held_hosts_bmc_hears_nothing_even_when_the_host_is_deleted() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    for (changes, cause) in [
        (json!({"status": {"operationalStatus": "OK"}}), "not detached at the source"),
        (json!({"status": {"provisioning": {"state": "deprovisioning"}}}), "mid-operation"),
        (json!({"metadata": {"deletionTimestamp": "2025-01-02T00:00:00Z"}}), "being deleted"),
        (json!({"status": null}), "no state"),
        (json!({"spec": {"online": false}}), "would power it off"),
        (annotations(json!({"reboot.metal3.io": ""})), "reboot.metal3.io"),
    ] {
        let said = shell.pipe("import -f -", list(&exported("a", &bmc, changes))).await.ok();
        assert!(said.starts_with("rack/a: HELD") && said.contains(cause), "{said}");
        shell.wait("bmh -n rack a", r#"jsonpath={.status.conditions[?(@.type=="Waiting")].reason}=Held"#).await;
        shell.run("delete bmh -n rack a").await.ok();
        shell.wait("secret,hardwaredata -n rack a", "delete").await;
        assert_eq!(bmc.requests(), 0, "{cause}");
    }
}

#[tokio::test]
async fn a_host_that_is_held_in_an_older_state_is_neither_removed_nor_released() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    let busy = json!({"status": {"operationalStatus": "OK", "provisioning": {"state": "provisioning"}}});
    let first = shell.pipe("import -f -", list(&exported("a", &bmc, busy))).await.ok();
    assert!(first.contains("kubectl annotate") && !first.contains("kubectl delete"), "{first}");
    let second = shell.pipe("import -f -", list(&exported("a", &bmc, json!({})))).await.ok();
    assert_eq!(second, "rack/a: held here in an older state; delete it here, then import again\n");
}

#[tokio::test]
async fn an_import_that_would_lose_or_mix_up_a_password_writes_nothing() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    let export = exported("a", &bmc, json!({}));
    assert!(shell.pipe("import -f -", list(&export[..2])).await.error().contains("Secret rack/a is neither"));
    shell.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "rack"}})).await;
    shell.pipe("apply -n rack -f -", secret("a", json!({"password": "another"}))).await.ok();
    assert!(shell.pipe("import -f -", list(&export)).await.error().contains("with other content"));
    assert_eq!(shell.run("get bmh,hardwaredata -A -o name").await.ok(), "");
}

#[tokio::test]
async fn a_host_moves_from_one_metald_to_another_and_keeps_running() {
    let (source, mut target, images) =
        (Shell::start().await, Shell::start().await, ImageServer::start().await.unwrap());
    let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
    let [host, login] = machine("a", &bmc, &images.add_iso("ONE"));
    source.apply(json!([host, login])).await;
    source.wait("bmh a", "condition=ImageRead").await;
    bmc.clear_writes();
    source.apply(merged(host, annotations(json!({DETACHED: ""})))).await;
    source.wait("bmh a", "jsonpath={.status.operationalStatus}=detached").await;

    let export = source.run("get bmh,hardwaredata,secret,hostprogress -A -o yaml").await.ok();
    let said = target.pipe("import -f -", export).await.ok();
    assert!(said.starts_with("default/a: adopted as provisioned") && said.contains("1 HostProgress"), "{said}");
    source.run("delete bmh a").await.ok();
    target.wait("bmh a", EXAMINED).await;
    assert_eq!(target.get("bmh a").await["status"]["hardware"]["systemVendor"]["serialNumber"], bmc.machine(0).serial);
    target.daemon.terminate().await;
    assert_eq!((bmc.machine_writes(), bmc.machine(0).power), (vec![], Power::On));
}
