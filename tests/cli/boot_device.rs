use crate::shell::{Ran, finish, metald};
use crate::support::simulator::ipmi::{IpmiBmc, IpmiOptions};

async fn boot(address: &str, words: &str) -> Ran {
    let line = format!("bmc boot {address} {words} --username admin --password-file - --allow-network 127.0.0.0/8");
    finish(&mut metald(&line), "sim-password\n").await
}

#[tokio::test]
async fn the_boot_device_is_set_with_the_power_left_alone_and_doubts_are_told() {
    let bmc = IpmiBmc::start(IpmiOptions::default()).await.unwrap();
    let ran = boot(&bmc.address(), "cd --persistent --mode legacy").await;
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), "The BMC shows the CD drive as the boot device\n");

    bmc.set_faults(|faults| (faults.hides_boot_flags, faults.refuses_boot_timer_command) = (true, true));
    let ran = boot(&bmc.address(), "pxe --persistent").await;
    for doubt in ["in force", "every boot", "UEFI mode", "within 60 s"] {
        assert!(ran.stderr.contains(doubt), "{ran:?}");
    }
    ran.ok();
    assert_eq!((bmc.chassis().controls, bmc.logins().open), (vec![], 0));
}

#[tokio::test]
async fn a_redfish_address_is_refused() {
    assert!(boot("redfish://127.0.0.1:9", "pxe").await.error().contains("needs an ipmi:// address"));
}
