use jiff::Timestamp;

use super::*;

const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

fn roster() -> Roster {
    let leases = Leases::restore("", Duration::from_secs(60), Instant::now());
    Roster::new(leases, Arc::new(Mutex::new(Strangers::new(Default::default()))), Box::new(|| true))
}

fn offer(second: i64, once: bool, reached: Milestone) -> Option<Offer> {
    let since = Timestamp::from_second(second).unwrap();
    Some(Offer {
        boot: NetworkBoot { since, of_agent: false, once, reached, by_sanboot: false },
        token: "token".to_owned(),
        files: None,
        holds_machine: true,
    })
}

fn has_script(roster: &Roster) -> bool {
    roster.with_boot(MAC, |boot| boot.script_name()).flatten().is_some()
}

#[test]
fn a_single_boot_is_offered_until_its_kernel_is_fetched_and_a_lasting_one_for_good() {
    for once in [true, false] {
        let roster = roster();
        roster.enrol("a", MAC, offer(1, once, Milestone::Offered));
        roster.with_boot(MAC, |boot| boot.reach(Milestone::KernelRequested));
        roster.enrol("a", MAC, offer(1, once, Milestone::KernelRequested));
        assert!(has_script(&roster), "a download that was cut may be tried again");
        roster.with_boot(MAC, |boot| boot.reach(Milestone::KernelFetched));
        assert_eq!(has_script(&roster), !once);
    }
}

#[test]
fn after_a_restart_a_single_boot_whose_kernel_may_have_gone_out_is_not_offered() {
    for (reached, expected) in [(Milestone::ScriptFetched, true), (Milestone::KernelRequested, false)] {
        let roster = roster();
        roster.enrol("a", MAC, offer(1, true, reached));
        roster.enrol("a", MAC, offer(1, true, reached));
        assert_eq!(has_script(&roster), expected, "{reached:?}");
    }
}

#[test]
fn a_ticket_ends_with_its_boot_or_when_left_unused() {
    let (roster, start) = (roster(), Instant::now());
    let admits =
        |ticket: &str, minutes| roster.with_boot(MAC, |it| it.admits(ticket, start + Duration::from_mins(minutes)));
    roster.enrol("a", MAC, offer(1, false, Milestone::Offered));
    let (ticket, withdrawn) = roster.with_boot(MAC, |boot| (boot.issue_ticket(start), boot.withdrawn.clone())).unwrap();
    assert_eq!([admits("guess", 0), admits(&ticket, 9), admits(&ticket, 18)], [false, true, true].map(Some));
    assert_eq!(admits(&ticket, 28), Some(false));
    roster.enrol("a", MAC, offer(2, false, Milestone::Offered));
    assert_eq!((admits(&ticket, 0), withdrawn.is_cancelled()), (Some(false), true));
}

#[test]
fn a_scripts_name_outlasts_a_restart_but_not_its_boot() {
    let name_at = |second| {
        let roster = roster();
        roster.enrol("a", MAC, offer(second, false, Milestone::Offered));
        roster.with_boot(MAC, |boot| boot.script_name()).flatten().unwrap()
    };
    assert_eq!(name_at(1), name_at(1));
    assert_ne!(name_at(1), name_at(2));
}

#[test]
fn an_agent_that_has_called_home_is_not_offered_though_a_restart_hid_its_download() {
    let (roster, now) = (roster(), Instant::now());
    let agent = |has_called| {
        offer(1, has_called, Milestone::KernelRequested)
            .map(|offer| Offer { boot: NetworkBoot { of_agent: true, ..offer.boot }, ..offer })
    };
    roster.enrol("a", MAC, agent(false));
    let ticket = roster.with_boot(MAC, |boot| boot.issue_ticket(now)).unwrap();
    assert!(has_script(&roster));
    roster.enrol("a", MAC, agent(true));
    assert_eq!((has_script(&roster), roster.with_boot(MAC, |boot| boot.admits(&ticket, now))), (false, Some(false)));
}

#[test]
fn a_second_host_with_the_same_mac_takes_nothing_from_the_first() {
    let roster = roster();
    roster.enrol("copy", MAC, None);
    roster.enrol("a", MAC, offer(1, false, Milestone::Offered));
    assert!(has_script(&roster));
    roster.remove("copy");
    assert!(has_script(&roster));
    roster.remove("a");
    assert!(!roster.knows(MAC));
}

#[test]
fn a_detached_hosts_image_is_not_offered_to_a_machine_that_another_host_has() {
    let roster = roster();
    let offered = || roster.with_boot(MAC, |boot| boot.state.since.as_second());
    let lasting = || offer(1, false, Milestone::KernelFetched);
    roster.enrol("old", MAC, lasting());
    roster.enrol("old", MAC, lasting().map(|offer| Offer { holds_machine: false, ..offer }));
    assert_eq!(offered(), Some(1));
    roster.enrol("new", MAC, offer(2, true, Milestone::Offered));
    assert_eq!(offered(), Some(2));
    roster.enrol("new", MAC, None);
    assert_eq!(offered(), None, "the machine now starts from its disk");
}

#[test]
fn only_progress_is_news() {
    let roster = roster();
    roster.enrol("a", MAC, offer(1, false, Milestone::IpxeFetched));
    let (_, news) = roster.report("a").unwrap();
    roster.with_boot(MAC, |boot| boot.reach(Milestone::DhcpSeen));
    assert!(!news.has_changed().unwrap());
    roster.with_boot(MAC, |boot| boot.reach(Milestone::ScriptFetched));
    assert!(news.has_changed().unwrap());
}
