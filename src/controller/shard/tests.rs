use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::json;

use super::*;
use crate::resources::kind::Kind;
use crate::resources::machine::Reset;
use crate::resources::progress::{Deployment, Intent};
use crate::store::{Key, StoreError};

/// The records, and how often they were listed.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<(Vec<HostProgress>, usize)>>);

#[async_trait]
impl Records for Server {
    async fn latest(&self) -> Result<Vec<HostProgress>, StoreError> {
        self.0.lock().1 += 1;
        let records = self.0.lock().0.clone();
        tokio::time::sleep(Duration::from_millis(10)).await;
        Ok(records)
    }
}

fn share(selector: &str) -> Share {
    Share { selector: selector.parse().unwrap(), namespaces: Vec::new() }
}

/// It selects the site of its own name, and sees `running` shards that do the same.
fn shard(name: &str, running: &[&str]) -> Shard {
    let site = |name: &str| share(&format!("site in ({name}, both)"));
    let running: BTreeMap<_, _> = running.iter().chain([&name]).map(|name| (name.to_string(), site(name))).collect();
    let peers = Peers { alive: Some(running.keys().cloned().collect()), running };
    Shard {
        name: name.to_owned(),
        namespace: "metald-system".to_owned(),
        share: site(name),
        takes_over: false,
        sightings: watch::channel(Sighting { peers, asked: Instant::now(), resumed: None }).1,
        operator_renewal: watch::channel(None).1,
        machines: Machines::new(Server::default()),
        explained: Mutex::default(),
    }
}

fn host(site: &str) -> BareMetalHost {
    let metadata = json!({"namespace": "lab", "name": "node", "uid": "1", "labels": {"site": site}});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

fn held_by(name: &str) -> HostProgress {
    shard(name, &[]).taking(&host(name).metadata, None)
}

fn released(mut record: HostProgress) -> HostProgress {
    record.shard.as_mut().unwrap().released = true;
    record
}

#[test]
fn of_two_shards_that_select_a_host_the_one_on_record_drives_it_and_names_the_other() {
    let (a, b, host) = (shard("a", &["b", "c"]), shard("b", &["a"]), host("both"));
    assert_eq!((a.standing(&host, None), b.standing(&host, None)), (Standing::Take, Standing::Take));
    let record = held_by("a");
    assert_eq!(a.standing(&host, Some(&record)), Standing::Drive(vec!["b".into(), "c".into()]));
    assert_eq!(b.standing(&host, Some(&record)), Standing::Leave);
    assert!(a.clears_up(&record) && !b.clears_up(&record));
}

#[test]
fn a_relabelled_host_moves_only_once_its_shard_has_let_go_or_is_gone() {
    let (host, record) = (host("b"), held_by("a"));
    assert_eq!(shard("a", &["b"]).standing(&host, Some(&record)), Standing::LetGo);
    assert_eq!(shard("b", &["a"]).standing(&host, Some(&record)), Standing::Leave);
    assert_eq!(shard("b", &[]).standing(&host, Some(&record)), Standing::Inherit);
    assert_eq!(shard("c", &[]).standing(&host, Some(&record)), Standing::Leave);
    let elsewhere = Shard { namespace: "other".into(), ..shard("b", &[]) };
    assert!(matches!(elsewhere.standing(&host, Some(&record)), Standing::HeldByStranger(_)));
    assert!(shard("b", &[]).clears_up(&record) && !elsewhere.clears_up(&record));

    let record = released(record);
    assert_eq!(shard("a", &["b"]).standing(&host, Some(&record)), Standing::Leave);
    assert_eq!(shard("b", &["a"]).standing(&host, Some(&record)), Standing::Take);
}

#[test]
fn a_move_forgets_whose_image_is_in_the_drive_but_not_the_power_command_in_flight() {
    let intent = |command| Intent { command, sent_at: jiff::Timestamp::UNIX_EPOCH, acknowledged: true };
    let power_on = intent(Command::Reset(Reset::On));
    let spec = Progress {
        host_uid: "1".into(),
        boot_medium: Some("hash".into()),
        data_medium: Some("hash".into()),
        deployment: Some(Deployment::default()),
        intents: vec![intent(Command::Insert(Drive::Boot)), power_on],
        ..Progress::default()
    };
    let record = HostProgress { spec, ..held_by("a") };
    assert_eq!(shard("a", &[]).taking(&host("a").metadata, Some(&released(record.clone()))), record);

    let HostProgress { spec, shard, .. } = shard("b", &[]).taking(&host("b").metadata, Some(&released(record.clone())));
    let (before, after) = (record.shard.unwrap(), shard.unwrap());
    assert!(after.name == "b" && !after.released && after.stay != before.stay && spec.inherited_data);
    assert_eq!((spec.boot_medium, spec.intents), (None, vec![power_on]));
    assert_eq!(spec.deployment.unwrap().foreign_origin.as_deref(), Some("shard a"));
}

#[test]
fn a_status_without_a_record_needs_the_flag() {
    let with_status = |status| BareMetalHost { status: serde_json::from_value(status).unwrap(), ..host("a") };
    let foreign = with_status(json!({"provisioning": {"state": "provisioned"}}));
    let once_ours = with_status(json!({"provisioning": {"state": "provisioned"}, "conditions": [{"type": "Waiting"}]}));
    let a = shard("a", &[]);
    assert_eq!(a.standing(&foreign, None), Standing::NeedsTakeOver);
    assert_eq!(a.standing(&once_ours, None), Standing::NeedsTakeOver);
    assert_eq!(a.standing(&foreign, Some(&released(held_by("b")))), Standing::Take);
    let of_an_earlier_host = a.taking(&ObjectMeta { uid: "0".into(), ..host("a").metadata }, None);
    assert_eq!(a.standing(&foreign, Some(&of_an_earlier_host)), Standing::NeedsTakeOver);
    assert_eq!(Shard { takes_over: true, ..a }.standing(&foreign, None), Standing::Take);
}

#[test]
fn once_baremetal_operator_has_run_again_a_host_needs_the_flag_and_is_adopted_afresh() {
    let after_renewal = |second, takes_over| Shard {
        operator_renewal: watch::channel(Timestamp::from_second(second).ok()).1,
        takes_over,
        ..shard("a", &[])
    };
    let mut host = host("a");
    host.status.provisioning.state = State::Provisioned;
    let spec = Progress { host_uid: "1".into(), deployment: Some(Deployment::default()), ..Progress::default() };
    let mut record = HostProgress { spec, ..after_renewal(1, true).taking(&host.metadata, None) };
    assert_eq!(after_renewal(1, false).standing(&host, Some(&record)), Standing::Drive(Vec::new()));
    assert_eq!(after_renewal(2, false).standing(&host, Some(&record)), Standing::NeedsTakeOver);
    // The mark outlasts the Lease.
    record.shard.as_mut().unwrap().displaced = true;
    assert_eq!(shard("a", &[]).standing(&host, Some(&record)), Standing::NeedsTakeOver);

    assert_eq!(after_renewal(2, true).standing(&host, Some(&record)), Standing::Take);
    let adopted = after_renewal(2, true).taking(&host.metadata, Some(&record));
    assert_eq!(after_renewal(2, false).standing(&host, Some(&adopted)), Standing::Drive(Vec::new()));
    assert_eq!(adopted.spec, Progress::default());
    assert_ne!(adopted.shard.unwrap().stay, record.shard.unwrap().stay);
}

#[tokio::test(start_paused = true)]
async fn bidders_share_lists_but_never_one_from_before_their_bid() {
    let (server, claims) = (Server::default(), ["system x".to_owned()]);
    let (machines, key) = (Machines::new(server.clone()), Key::new(Kind::BareMetalHost, "lab", "second"));
    let late = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let mut record = held_by("a");
        record.shard.as_mut().unwrap().bids = claims.to_vec();
        server.0.lock().0.push(record);
        join_all((0..100).map(|_| machines.contender(&key, &claims))).await
    };
    let (early, late) = tokio::join!(machines.contender(&key, &claims), late);
    assert_eq!(early, Ok(None));
    assert!(late.into_iter().all(|found| found.unwrap().is_some_and(|it| it.host.name == "node" && !it.is_owner)));
    assert_eq!(server.0.lock().1, 2);
    assert_eq!(machines.contender(&Key::new(Kind::BareMetalHost, "lab", "node"), &claims).await, Ok(None));
}
