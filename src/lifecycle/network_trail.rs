//! Says how far a boot from the network has got, and what to check if it ends there.

use jiff::SignedDuration;

use super::pass::Pass;
use super::step::{Reason, Step, Wait};
use crate::resources::annotations::REBOOT;
use crate::resources::host::{ErrorType, NETWORK_BOOT};
use crate::resources::network_boot::{Milestone, NetworkBoot};

/// From the power-on to the kernel, for an ISO. A large server spends a quarter of an hour in POST.
const BOOT_LIMIT: SignedDuration = SignedDuration::from_mins(30);
/// Nothing rings when a stranger asks.
const STRANGER_CHECK: SignedDuration = SignedDuration::from_secs(30);
const SANBOOT_LIMIT: &str = "The ISO has no PXE artifacts, so iPXE stands in for a drive, which is gone once the \
                             kernel starts: a system that goes on to read its ISO will not find it";

impl Pass<'_> {
    /// Where the boot is, and the advice.
    pub(super) fn network_trail(&self) -> (&'static str, String) {
        let report = self.facts.boot_report;
        let (mac, policy) = (self.spec.boot_mac_address.to_lowercase(), self.facts.policy.network.as_ref());
        let interface = policy.map_or("", |policy| &policy.interface);
        let (trail, advice) = match self.progress.network_boot.map_or(Milestone::Offered, |boot| boot.reached) {
            Milestone::Offered if policy.is_some_and(|policy| !policy.answers_dhcp) => (
                "iPXE has not asked for the host's script",
                format!(
                    "check that {mac} is the card that boots from the network, and that the site's DHCP server has the \
                     lines that `metald netboot config` prints"
                ),
            ),
            Milestone::Offered => (
                "no DHCP request for a boot file has come from the boot MAC",
                format!(
                    "check that {mac} is the card that boots from the network, that the firmware lets it, and that it \
                     is on the segment of {interface} or behind a DHCP relay to there"
                ),
            ),
            Milestone::DhcpSeen => (
                "the machine has asked by DHCP, but has not fetched iPXE or its script",
                format!(
                    "check that it gets an address, that no other DHCP server names a boot file, and that no firewall \
                     on {interface} drops UDP ports 69 and 4011 or the media port"
                ),
            ),
            Milestone::IpxeFetched => (
                "the machine has fetched iPXE, but not its script",
                format!(
                    "check on the console that iPXE starts, which secure boot prevents, and that no firewall on \
                     {interface} drops the media port"
                ),
            ),
            Milestone::ScriptFetched => (
                "the machine has fetched its script, but not its kernel",
                "iPXE's error is on the console; the machine may have too little memory for the initrd".to_owned(),
            ),
            Milestone::KernelRequested => {
                ("the machine has asked for its kernel", "check on the console that it arrived".to_owned())
            }
            Milestone::KernelFetched => {
                ("the machine has fetched its kernel", "check on the console that it started".to_owned())
            }
        };
        let obstacle = self.network_obstacle().map(str::to_owned).or_else(|| report?.obstacle.clone());
        let strangers: Vec<_> = report.iter().flat_map(|report| &report.strangers).map(ToString::to_string).collect();
        let suspects = (!strangers.is_empty()).then(|| {
            format!(
                ". Meanwhile these MACs, which are no host's, asked for one: {}. If one is this machine's, delete the \
                 host and create it with that spec.bootMACAddress",
                strangers.join(", ")
            )
        });
        (trail, obstacle.unwrap_or(advice + &suspects.unwrap_or_default()))
    }

    /// For a provisioned host. A boot that stalls is an error, but no reason to reboot: the offer stands.
    pub(super) fn wait_for_network_boot(&mut self) -> Option<Step> {
        let is_pending = |boot: &NetworkBoot| boot.reached < Milestone::KernelRequested && self.host.status.powered_on;
        let deadline = self.progress.network_boot.filter(is_pending)?.since + BOOT_LIMIT;
        let (trail, advice) = self.network_trail();
        if self.now < deadline {
            let what = format!("the machine is booting from the network; {trail}");
            let wait = Wait::timed(Reason::BootingFromNetwork, what, deadline, "it becomes an error");
            return Some(Step::Wait(wait.checking_at(self.now + STRANGER_CHECK)));
        }
        let message =
            format!("the machine did not boot its ISO within {BOOT_LIMIT:#} of the power-on, and {trail}: {advice}");
        self.stand(ErrorType::Provisioning, &message);
        let edit = format!("it boots; annotation {REBOOT} makes it try again");
        Some(Step::Wait(Wait::for_edit(Reason::BadSpec, message, edit).checking_at(self.next_poll())))
    }

    pub(super) fn report_network_boot(&mut self) {
        let Some(boot) = self.progress.network_boot else {
            return self.host.status.conditions.retain(|condition| condition.r#type != NETWORK_BOOT);
        };
        let (trail, advice) = self.network_trail();
        let is_done = boot.reached == Milestone::KernelFetched;
        let message = match (is_done, boot.by_sanboot) {
            (true, true) => format!("the machine has read from its ISO. {SANBOOT_LIMIT}"),
            (true, false) => trail.to_owned(),
            (false, _) => format!("{trail}. If this lasts: {advice}"),
        };
        self.set_condition(NETWORK_BOOT, is_done, &format!("{:?}", boot.reached), &message);
    }
}
