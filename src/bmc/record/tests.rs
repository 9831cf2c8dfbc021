use std::cell::RefCell;

use serde_json::json;

use super::*;
use crate::bmc::redfish::Unread;
use crate::resources::fault::FaultKind;

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

/// Also returns the links that were asked for.
async fn crawled(serve: impl Fn(&str) -> Option<Value>) -> (Recording, Vec<String>) {
    let asked = RefCell::new(Vec::new());
    let fetch = |link: String| {
        let missing = Unread { fault: Fault::new(FaultKind::Refused, "missing"), was_answered: true };
        let answer = serve(&link).ok_or(missing);
        asked.borrow_mut().push(link);
        async { answer }
    };
    let recording = crawl::crawl(fetch).await.unwrap();
    (recording, asked.into_inner())
}

fn scrubbed(documents: Value) -> BTreeMap<String, Value> {
    let documents = serde_json::from_value(documents).unwrap();
    let mut recording = Recording { documents, gaps: Vec::new(), cut_short: None };
    recording.scrub(&["bmc7.corp.example"], "hunter2");
    recording.documents
}

#[tokio::test]
async fn private_and_escaping_links_are_not_followed() {
    let links = [
        "/redfish/v1/../../outside",
        "/redfish/v1/a%2F..%2F..%2F..%2F..%2Foutside",
        "/redfish/v1/%2e%2e/%2e%2e/outside",
        "/redfish/v1/index.json",
        "/redfish/v1/a%00b",
        "/redfish/v1/AccountService/Accounts/1",
        "/redfish/v1/SessionService/Sessions",
        "/redfish/v1/Managers/1/LogServices/Sel",
        "https://elsewhere.invalid/redfish/v1/Systems/#/Members/0",
        "/redfish/v1/systems",
    ];
    let (recording, asked) = crawled(|_| Some(json!({"Links": links.map(link)}))).await;
    assert_eq!(asked, ["/redfish/v1/", "/redfish/v1/Systems/"]);
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(recording.save(&folder.path().join("tree")).unwrap(), 2);
    assert!(folder.path().join("tree/redfish/v1/Systems/index.json").is_file());
    assert_eq!(recording.save(&folder.path().join("tree")).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
}

#[tokio::test]
async fn pages_are_joined_even_if_they_loop() {
    let page = |member| json!({"Members": [link(member)], "Members@odata.nextLink": "/redfish/v1/Systems?page=2"});
    let (recording, _) = crawled(|path| match path {
        "/redfish/v1/" => Some(json!({"Systems": link("/redfish/v1/Systems")})),
        "/redfish/v1/Systems" => Some(page("/redfish/v1/Systems/1")),
        "/redfish/v1/Systems?page=2" => Some(page("/redfish/v1/Systems/2")),
        _ => None,
    })
    .await;
    let members = ["/redfish/v1/Systems/1", "/redfish/v1/Systems/2"].map(link);
    assert_eq!(recording.documents["/redfish/v1/Systems"], json!({"Members": members}));
    assert_eq!((recording.gaps.len(), recording.cut_short), (2, None));
}

#[tokio::test]
async fn an_endless_tree_is_cut_short() {
    let next = |path: &str| path.rsplit('/').next().unwrap().parse().unwrap_or(0) + 1;
    let (recording, asked) = crawled(|path| Some(json!({"Next": link(&format!("/redfish/v1/{}", next(path)))}))).await;
    assert_eq!(asked.len(), crawl::MAX_REQUESTS);
    assert!(recording.cut_short.unwrap().contains("more than 5000"));
}

#[test]
fn private_values_are_gone_wherever_they_recur_and_links_still_lead_somewhere() {
    let tree = scrubbed(json!({
        "/redfish/v1": {
            "SerialNumber": "CZ2X0417AB", "SKU": "7XK1QM3", "AssetTag": "finance-12", "HostName": "payroll",
            "UUID": "4c4c4544-0058-4b10-8031-b7c04f514d33", "Name": "ILOCZ2X0417AB of Payroll at 10.20.30.40",
            "Oem": {"License": {"LicenseKey": "AAAAA-BBBBB"}, "SNMP.1.AgentCommunity": "s3cr3t", "Note": "hunter2"},
            "Image": "https://ann:pw@images.corp.example/t0ken/a.iso", "NameServers": ["fd12:3456::53"],
            "Port": link("https://bmc7.corp.example/redfish/v1/Ports/b8%3A3f%3Ad2%3Ad7%3Af7%3A4a"),
            "Users.2#Password": "opensesame", "ShareImage": "nfs://filer/merger plans.iso", "Passphrase": "tiger://x",
            "Location": {"PostalAddress": {"City": "Trondheim"}}, "Nic_B83FD2D7F74A_Speed": 25, "Label": "bmc7",
        },
        "/redfish/v1/Ports/b8:3f:d2:d7:f7:4a": {"MACAddress": "B8:3F:D2:D7:F7:4A", "Id": "B83FD2D7F74A"},
    }));
    let text = json!(tree).to_string().to_lowercase();
    let private = "cz2x0417ab 7xk1qm3 finance payroll 4c4c4544 10.20.30 aaaaa s3cr3t hunter2 ann: corp t0ken fd12 \
                   trondheim b83fd2 b8:3f b8%3a bmc7 opensesame plans tiger";
    for value in private.split_whitespace() {
        assert!(!text.contains(value), "{value} in {text}");
    }
    let port = tree["/redfish/v1"]["Port"]["@odata.id"].as_str().unwrap();
    let port = &tree[port.strip_prefix("https://removed.invalid").unwrap()];
    assert_eq!(port["MACAddress"].as_str().unwrap().replace(':', ""), port["Id"]);
    assert!(uuid::Uuid::try_parse(tree["/redfish/v1"]["UUID"].as_str().unwrap()).is_ok());
}

#[test]
fn what_a_client_goes_by_is_kept() {
    let mut document = json!({
        "FirmwareVersion": "2.83.83.83", "Id": "Installed-2.83.83.83", "Manufacturer": "Dell Inc.",
        "UUID": "00000000-0000-0000-0000-000000000000", "SerialNumber": "To be filled by O.E.M.", "Image": null,
        "Storage": link("/redfish/v1/Storage"), "Address": "0.0.0.0", "DateTime": "2024-05-06T07:08:09+00:00",
    });
    let kept = document.clone();
    document["HostName"] = "storage".into();
    let mut result = scrubbed(json!({"/redfish/v1": document})).remove("/redfish/v1").unwrap();
    assert_ne!(result.as_object_mut().unwrap().remove("HostName").unwrap(), "storage");
    assert_eq!(result, kept);
}
