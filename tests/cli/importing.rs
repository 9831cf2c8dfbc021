use serde_json::{Value, json};

use crate::shell::{Shell, annotations, machine, merged, secret};
use crate::support::simulator::ipmi::{IpmiBmc, IpmiOptions};
use crate::support::simulator::{BootOverride, ImageServer, Options, Power, SimulatedBmc};

const DETACHED: &str = "baremetalhost.metal3.io/detached";
const PAUSED: &str = "baremetalhost.metal3.io/paused";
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
async fn an_ipmi_host_is_adopted_untouched() {
    let (shell, bmc) = (Shell::start().await, IpmiBmc::start(IpmiOptions::default()).await.unwrap());
    bmc.set_power(true);
    let changes = json!({"spec": {"bmc": {"address": bmc.address()}}});
    let said = shell.pipe("import -f -", list(&exported("a", &running_machine().await, changes))).await.ok();
    assert!(said.contains("adopted as provisioned") && said.contains("needs --netboot-interface"), "{said}");
    shell.wait("bmh -n rack a", r#"jsonpath={.status.conditions[?(@.type=="Waiting")].reason}=Settled"#).await;
    assert_eq!((bmc.logins().last_suite, bmc.chassis().controls), (Some(17), vec![]));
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
    assert!(second.starts_with("rack/a: OUT OF DATE") && !second.contains("kubectl"), "{second}");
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
    let said = target.pipe("import -f -", &export).await.ok();
    let at_home = source.pipe("import -f -", &export).await.ok();
    assert!(at_home.contains("exported from this metald") && !at_home.contains("kubectl"), "{at_home}");
    assert!(said.starts_with("default/a: adopted as provisioned") && said.contains("1 HostProgress"), "{said}");
    source.run("delete bmh a").await.ok();
    target.wait("bmh a", EXAMINED).await;
    assert_eq!(target.get("bmh a").await["status"]["hardware"]["systemVendor"]["serialNumber"], bmc.machine(0).serial);
    target.daemon.terminate().await;
    assert_eq!((bmc.machine_writes(), bmc.machine(0).power), (vec![], Power::On));
}

#[tokio::test]
async fn hosts_in_every_steady_state_are_adopted_without_a_write() {
    let mut shell = Shell::start().await;
    let disk = json!({"url": "http://127.0.0.1:9/a.qcow2", "format": "qcow2", "checksum": "http://127.0.0.1:9/sum"});
    let deploy = json!({"method": "install_coreos"});
    let idle = json!({"state": "available", "image": null});
    let external = json!({"state": "externally provisioned", "image": null});
    let cases = [
        ("disk", json!({"image": disk}), json!({"image": disk}), Power::On),
        (
            "custom",
            json!({"image": null, "customDeploy": deploy}),
            json!({"image": null, "customDeploy": deploy}),
            Power::On,
        ),
        ("idle-on", json!({"image": null}), idle.clone(), Power::On),
        ("idle-off", json!({"image": null, "online": false}), idle, Power::Off),
        ("external", json!({"image": null, "externallyProvisioned": true}), external, Power::On),
    ];
    let mut bmcs = Vec::new();
    for (name, spec, provisioning, power) in cases {
        let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
        bmc.set_power(0, power);
        let status = json!({"provisioning": provisioning, "poweredOn": power == Power::On});
        let export = exported(name, &bmc, json!({"spec": spec, "status": status}));
        let said = shell.pipe("import -f -", list(&export)).await.ok();
        assert!(said.starts_with(&format!("rack/{name}: adopted")), "{said}");
        let host = format!("bmh -n rack {name}");
        shell.wait(&host, "jsonpath={.status.goodCredentials.credentials.name}").await;
        shell.wait(&host, "condition=Manageable").await;
        let again = shell.pipe("import -f -", list(&export)).await.ok();
        assert!(again.starts_with(&format!("rack/{name}: already here")), "{again}");
        bmcs.push((name, bmc, power));
    }
    shell.daemon.terminate().await;
    for (name, bmc, power) in bmcs {
        assert_eq!((bmc.machine_writes(), bmc.machine(0).power), (vec![], power), "{name}");
    }
}

#[tokio::test]
async fn a_host_that_differs_from_a_fresh_export_gets_no_command() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    let other_image = json!({"provisioning": {"image": {"url": "http://127.0.0.1:9/other.iso"}}});
    for (name, first) in [
        ("held", json!({"status": {"operationalStatus": "OK"}})),
        ("paused", annotations(json!({PAUSED: ""}))),
        ("adopted", json!({})),
    ] {
        let export = exported(name, &bmc, first);
        shell.pipe("import -f -", list(&export)).await.ok();
        for (position, changes, part) in [
            (0, json!({"spec": {"online": false}}), "spec"),
            (0, annotations(json!({"reboot.metal3.io/fence": ""})), "annotations"),
            (0, json!({"status": other_image}), "status.provisioning"),
            (0, json!({"status": {"poweredOn": false}}), "status.poweredOn"),
            (2, json!({"stringData": {"password": "rotated"}}), &format!("Secret rack/{name}")),
        ] {
            let mut fresh = export.clone();
            json_patch::merge(&mut fresh[position], &changes);
            let said = shell.pipe("import -f -", list(&fresh)).await.ok();
            assert!(said.contains(&format!("differs in {part}\n")) && !said.contains("kubectl"), "{said}");
            assert_eq!(said.contains("add annotation metald.io/hold"), name != "held", "{said}");
        }
        assert!(shell.pipe("import -f -", list(&export)).await.ok().contains("kubectl delete"), "{name}");
    }
}

#[tokio::test]
async fn the_output_says_what_its_commands_do_and_why_some_are_missing() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    let attached = json!({"metadata": {"annotations": {PAUSED: ""}}, "status": {"operationalStatus": "OK"}});
    let busy = merged(attached.clone(), json!({"status": {"provisioning": {"state": "inspecting"}}}));
    for command in ["import -f - --dry-run", "import -f -", "import -f -"] {
        let said = shell.pipe(command, list(&exported("busy", &bmc, busy.clone()))).await.ok();
        assert!(
            said.contains("not in a steady state") && !said.contains("kubectl") && !said.contains("adopted"),
            "{said}"
        );
    }
    let said = shell.pipe("import -f -", list(&exported("steady", &bmc, attached))).await.ok();
    assert!(said.contains("lifts the pause at the source.\nkubectl wait"), "{said}");
    let releases: Vec<_> = said.lines().filter(|line| line.contains("metald.io/hold-")).collect();
    assert!(matches!(releases[..], [only] if only.starts_with("# kubectl")), "{said}");
}

#[tokio::test]
async fn apply_does_not_create_an_exported_host_as_a_new_one() {
    let (shell, bmc) = (Shell::start().await, running_machine().await);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "rack"}});
    let with_annotation = |state: &str| {
        annotations(json!({"baremetalhost.metal3.io/status": json!({"provisioning": {"state": state}}).to_string()}))
    };
    let manifest = |changes| json!([namespace, exported("a", &bmc, changes)[0]]);
    for changes in [json!({}), with_annotation("available")] {
        assert!(shell.pipe("apply -f -", manifest(changes)).await.error().contains("`metald import`"));
        shell.run("get ns rack").await.error();
    }
    shell.apply(&namespace).await;
    assert!(shell.pipe("apply -f -", manifest(json!({}))).await.error().contains("`metald import`"));
    let in_state = |state| json!({"status": {"provisioning": {"state": state}}});
    for changes in [with_annotation("provisioned"), in_state("ready"), in_state("unmanaged"), in_state("")] {
        shell.pipe("apply -f - --dry-run", manifest(changes)).await.ok();
    }
    assert_eq!(bmc.requests(), 0);

    shell.pipe("import -f -", list(&exported("a", &bmc, json!({})))).await.ok();
    shell.wait("bmh -n rack a", EXAMINED).await;
    let existing = merged(shell.get("bmh -n rack a").await, json!({"metadata": {"resourceVersion": null}}));
    shell.apply(existing).await;
}
