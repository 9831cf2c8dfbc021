use serde_json::{Value, json};

use super::scripted::*;
use super::*;

async fn inspected(server: &Scripted) -> Value {
    serde_json::to_value(server.connect().inspect().await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_simulated_machine_is_described_in_full() {
    let (simulator, mut bmc) = simulated().await;
    let machine = simulator.machine(0);
    let nic = |port: usize| json!({"name": format!("NIC{port}"), "mac": machine.macs[port], "speedGbps": 25});
    let disk = |bay: u8| {
        json!({
            "name": format!("Drive {bay}"), "serialNumber": format!("{}-D{bay}", machine.serial), "vendor": "metald",
            "model": "Simulated SSD", "sizeBytes": 960_000_000_000_u64, "type": "NVME", "rotational": false,
        })
    };
    let expected = json!({
        "systemVendor": {"manufacturer": "metald", "productName": "Simulated server", "serialNumber": machine.serial},
        "firmware": {"bios": {"version": "1.0.0"}},
        "cpu": {"arch": "x86_64", "model": "Simulated CPU", "count": 32, "clockMegahertz": 3000.0},
        "ramMebibytes": 65536,
        "nics": [nic(0), nic(1)],
        "storage": [disk(1), disk(2)],
    });
    assert_eq!(serde_json::to_value(bmc.inspect().await.unwrap()).unwrap(), expected);
}

#[tokio::test]
async fn what_is_not_part_of_the_host_is_left_out() {
    let server = Scripted::start(json!({
        "Processors": link("/cpus"), "Memory": link("/ram"), "EthernetInterfaces": link("/nics"),
        "SimpleStorage": link("/simple"), "Links": {"Chassis": [link("/chassis")]}, "Model": " Own\u{1b} model ",
    }))
    .await;
    let absent = json!({"Status": {"State": "Absent"}, "TotalThreads": 1, "CapacityMiB": 1, "CapacityBytes": 1});
    let gpu = json!({"ProcessorType": "GPU", "TotalThreads": 9000});
    let cpu = json!({"InstructionSet": "ARM-A64", "TotalThreads": "72", "MaxSpeedMHz": "N/A"});
    server.put_collection("/cpus", [("0", gpu), ("1", absent.clone()), ("2", cpu)]);
    server.put_collection("/ram", [("0", absent.clone()), ("1", json!({"CapacityMiB": 1024}))]);
    let port = json!({"MACAddress": "", "PermanentMACAddress": "02-00-00-00-00-0A", "SpeedMbps": 0});
    let to_manager = json!({"Id": "ToManager", "MACAddress": "02:00:00:00:00:0b"});
    let unset = json!({"MACAddress": "00:00:00:00:00:00"});
    server.put_collection("/nics", [("0", to_manager), ("1", port.clone()), ("2", port), ("3", unset)]);
    let virtual_cd = json!({"Model": "Virtual Cdrom Device", "CapacityBytes": 2048});
    let devices = json!([absent, {"Name": "Backplane"}, virtual_cd, {"Name": "sda", "CapacityBytes": 512}]);
    server.put_collection("/simple", [("0", json!({"Devices": devices}))]);
    server.put("/chassis", json!({"Manufacturer": "Acme", "Model": "Tray"}));
    let expected = json!({
        "systemVendor": {"manufacturer": "Acme", "productName": "Own model"},
        "cpu": {"arch": "aarch64", "count": 72},
        "ramMebibytes": 1024,
        "nics": [{"mac": "02:00:00:00:00:0a"}],
        "storage": [{"name": "sda", "sizeBytes": 512}],
    });
    assert_eq!(inspected(&server).await, expected);
}

#[tokio::test]
async fn a_disk_that_is_shown_three_times_counts_once() {
    let server = Scripted::start(json!({"Storage": link("/storage"), "SimpleStorage": link("/simple")})).await;
    let (disk, controller) = (json!({"CapacityBytes": 512, "MediaType": "HDD"}), json!({"Drives": [link("/disk")]}));
    server.put_collection("/storage", [("a", controller.clone()), ("b", controller)]);
    server.put_collection("/simple", [("a", json!({"Devices": [disk]}))]);
    server.put("/disk", disk);
    assert_eq!(inspected(&server).await, json!({"storage": [{"sizeBytes": 512, "type": "HDD", "rotational": true}]}));
}

#[tokio::test]
async fn a_broken_part_is_skipped_but_a_busy_bmc_gives_no_partial_inventory() {
    let server = Scripted::start(json!({"Processors": link("/cpus"), "HostName": "a"})).await;
    server.put_collection("/cpus", [("1", json!({"TotalThreads": 2}))]);
    for path in ["/cpus", "/cpus/1"] {
        for status in [200, 403, 404, 500, 501] {
            server.script(move |call, _| (call.path == path).then(|| reply(status, "<html>")));
            assert_eq!(inspected(&server).await, json!({"hostname": "a"}), "{status}");
        }
        for status in [502, 503] {
            server.script(move |call, _| (call.path == path).then(|| reply(status, "")));
            assert_fault(server.connect().inspect().await, FaultKind::Transient, &["inventory"]);
        }
    }
}

#[tokio::test]
async fn a_part_that_loops_is_too_large_or_fails_is_left_out_and_named_but_a_missing_one_is_not() {
    let server = Scripted::start(json!({"Processors": link("/cpus"), "HostName": "a"})).await;
    let cases = [
        (200, json!({"Members@odata.nextLink": "/cpus"}).to_string(), Some("loops")),
        (200, " ".repeat(3 << 20), Some("2 MiB")),
        (500, String::new(), Some("HTTP 500")),
        (404, String::new(), None),
    ];
    for (status, body, words) in cases {
        server.script(move |call, _| (call.path == "/cpus").then(|| reply(status, &body)));
        let mut bmc = server.connect();
        assert_eq!(json!(bmc.inspect().await.unwrap()), json!({"hostname": "a"}));
        match (bmc.take_omissions().unreadable, words) {
            (Some(said), Some(words)) => {
                assert!(said.starts_with("/cpus is left out") && said.contains(words), "{said}")
            }
            (said, words) => assert_eq!(said.as_deref(), words),
        }
    }
}

#[tokio::test]
async fn a_bmc_that_goes_away_gives_no_partial_inventory() {
    let (simulator, mut bmc) = simulated().await;
    bmc.read_system().await.unwrap();
    simulator.set_faults(|faults| faults.latency = Duration::from_millis(200));
    let before = simulator.requests();
    let vanish = async move { until(|| simulator.requests() > before + 1).await };
    assert_fault(tokio::join!(bmc.inspect(), vanish).0, FaultKind::Transient, &[]);
}

#[tokio::test]
async fn a_raid_volume_stands_for_its_members_and_a_raw_one_for_nothing() {
    let server = Scripted::start(json!({"Storage": link("/storage")})).await;
    let drives = ["/a", "/b", "/c"].map(link);
    server.put_collection("/storage", [("1", json!({"Drives": drives, "Volumes": link("/volumes")}))]);
    for (path, size) in [("/a", 10), ("/b", 10), ("/c", 30)] {
        server.put(path, json!({"CapacityBytes": size, "MediaType": "HDD"}));
    }
    server.put("/b", json!({"Links": {"Volumes": [link("/Volumes/Mirror/")]}}));
    let volumes = [
        ("mirror", json!({"CapacityBytes": 9, "RAIDType": "RAID1", "Links": {"Drives": [link("/a")]}})),
        ("raw", json!({"CapacityBytes": 29, "VolumeType": "RawDevice", "Links": {"Drives": [link("/c")]}})),
        ("memberless", json!({"CapacityBytes": 99, "RAIDType": "RAID0"})),
    ];
    server.put_collection("/volumes", volumes);
    let disk = |size: u8| json!({"sizeBytes": size, "type": "HDD", "rotational": true});
    assert_eq!(inspected(&server).await["storage"], json!([disk(30), disk(9)]));
}

#[tokio::test]
async fn a_service_tag_is_the_inventorys_serial_number_but_not_the_machines_name() {
    let oem = json!({"Acme": {"System": {"ChassisServiceTag": "TAG1"}}});
    let server = Scripted::start(json!({"SerialNumber": "BOARD1", "SKU": "TAG1", "Oem": oem})).await;
    assert_eq!(inspected(&server).await["systemVendor"]["serialNumber"], "TAG1");
    assert_eq!(server.connect().read_system().await.unwrap().name(), Some("BOARD1"));
    server.put(SYSTEM, json!({"SKU": "PART-7"}));
    assert_eq!(inspected(&server).await["systemVendor"]["serialNumber"], "BOARD1");
}
