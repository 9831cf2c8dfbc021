use tokio::time::Instant;

use super::*;
use crate::resources::machine::Power;

#[tokio::test]
async fn a_lapsed_permit_stops_writes_for_good_but_not_readings_or_the_logout() {
    let simulator = SimulatedBmc::start(Options::default()).await.unwrap();
    let permit = Permit::until(Instant::now() + Duration::from_mins(10));
    let bmcs = bmcs().under(permit.clone());
    let mut bmc = bmcs.connect(access(&simulator.address(0))).unwrap();
    bmc.set_boot(BootOverride::CdAlways, None).await.unwrap();

    skip_seconds(600).await;
    assert!(!permit.extend(Instant::now() + Duration::from_mins(10)));
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Transient, &["no longer leads"]);
    assert_fault(bmc.set_boot(BootOverride::None, None).await, FaultKind::Transient, &["no longer leads"]);
    let system = bmc.read_system().await.unwrap();
    assert_eq!((system.power, system.boot_override), (Power::Off, BootOverride::CdAlways));
    bmcs.log_out_all().await;
    assert_eq!(simulator.open_sessions(), 0);
}

#[tokio::test]
async fn a_permit_that_ends_while_the_connection_is_made_keeps_the_body_back() {
    use tokio::io::AsyncReadExt;

    use crate::bmc::redfish::guarded;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let permit = Permit::until(Instant::now() + Duration::from_mins(10));
    let request =
        loopback().client_builder().build().unwrap().post(format!("http://{}", listener.local_addr().unwrap()));
    let request = guarded(request, &serde_json::json!({"ResetType": "On"}), permit.clone());
    permit.revoke();
    assert!(request.send().await.is_err());
    let mut received = String::new();
    listener.accept().await.unwrap().0.read_to_string(&mut received).await.unwrap();
    assert!(!received.contains("ResetType"), "{received}");
}
