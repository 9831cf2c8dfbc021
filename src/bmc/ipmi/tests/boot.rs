use super::*;

async fn boot(simulator: &IpmiBmc, bmc: &mut Bmc) -> Option<[u8; 2]> {
    simulator.set_power(false);
    bmc.reset(Reset::On).await.unwrap();
    simulator.chassis().booted_with
}

#[tokio::test(start_paused = true)]
async fn a_choice_outlasts_60_seconds_and_holds_for_one_boot_or_all() {
    let (simulator, mut bmc) = simulated(|_| ()).await;
    let cd_always = BootChoice { device: BootDevice::Cd, persistent: true, mode: FirmwareMode::Legacy };
    for (choice, boots) in [(PXE_ONCE, [Some([0xa0, 0x04]), None]), (cd_always, [Some([0xc0, 0x14]); 2])] {
        assert_eq!(bmc.set_boot_device(choice).await, Ok(BootCaveats::default()));
        pass_seconds(61).await;
        assert_eq!([boot(&simulator, &mut bmc).await, boot(&simulator, &mut bmc).await], boots);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bmc_that_keeps_its_timer_takes_the_choice_with_a_warning() {
    let (simulator, mut bmc) = simulated(|faults| faults.refuses_boot_timer_command = true).await;
    for (seconds, booted) in [(1, Some([0xa0, 0x04])), (61, None)] {
        assert!(bmc.set_boot_device(PXE_ONCE).await.unwrap().expires);
        pass_seconds(seconds).await;
        assert_eq!(boot(&simulator, &mut bmc).await, booted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_profile_supplies_the_selector_of_a_uefi_disk() {
    const SUPERMICRO: u32 = 10876;
    let cases = [
        (SUPERMICRO, None, FirmwareMode::Uefi, Some([0xa0, 0x24])),
        (SUPERMICRO, None, FirmwareMode::Legacy, Some([0x80, 0x08])),
        (SUPERMICRO, Some("generic"), FirmwareMode::Uefi, None),
        (1, Some("supermicro"), FirmwareMode::Uefi, Some([0xa0, 0x24])),
    ];
    for (manufacturer, pinned, mode, booted) in cases {
        let (simulator, _) = simulated_with(IpmiOptions { manufacturer, ..IpmiOptions::default() }).await;
        simulator.set_faults(|faults| faults.uefi_disk_selector = Some(0x24));
        let access = Access { profile: pinned.map(str::to_owned), ..access(&simulator.address()) };
        let mut bmc = bmcs().connect(access).unwrap();
        let outcome = bmc.set_boot_device(BootChoice { device: BootDevice::Disk, persistent: false, mode }).await;
        if booted.is_none() {
            assert_fault(outcome, FaultKind::Refused, &["does not show it"]);
        }
        assert_eq!(boot(&simulator, &mut bmc).await, booted);
        assert_eq!(bmc.read_system().await.unwrap().profile.unwrap().name, pinned.unwrap_or("supermicro"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_profile_does_not_claim_its_redfish_recording_for_ipmi() {
    let (simulator, _) = simulated(|_| {}).await;
    let pinned = Access { profile: Some("supermicro".into()), ..access(&simulator.address()) };
    assert_eq!(bmcs().connect(pinned).unwrap().read_system().await.unwrap().profile.unwrap().evidence, "reports");
}

#[tokio::test(start_paused = true)]
async fn overrides_become_boot_flags_with_the_mode() {
    use crate::resources::machine::BootOverride::{Disk, PxeAlways, PxeOnce};
    let (simulator, mut bmc) = simulated(|_| ()).await;
    for (wanted, mode, flags) in [
        (PxeOnce, FirmwareMode::Uefi, [0xa0, 0x04]),
        (PxeAlways, FirmwareMode::Legacy, [0xc0, 0x04]),
        (Disk, FirmwareMode::Uefi, [0xe0, 0x08]),
    ] {
        bmc.set_boot(wanted, Some(mode)).await.unwrap();
        assert_eq!(boot(&simulator, &mut bmc).await, Some(flags));
    }
}
