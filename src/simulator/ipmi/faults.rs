//! The ways in which a simulated IPMI BMC can be slow, lossy or odd.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct IpmiFaults {
    /// The share of packets that is lost, in each direction.
    pub loss: f64,
    pub delay: Duration,
    /// Sent in place of every reply.
    pub babble: Option<Vec<u8>>,
    pub only_version_1_5: bool,
    /// For a cipher suite, the status that it is refused with, or `None` for silence.
    pub refused_suites: HashMap<u8, Option<u8>>,
    /// Answers Open Session with this suite, whatever was asked for.
    pub imposed_suite: Option<u8>,
    pub has_no_free_session: bool,
    pub ignores_unknown_users: bool,
    /// Hashes the privilege of Open Session, not that of RAKP 1.
    pub hashes_opening_privilege: bool,
    /// Takes a repeated RAKP 3 for a fault, and the first RAKP 4 is lost.
    pub loses_only_confirmation: bool,
    pub bad_checksums: bool,
    pub refuses_boot_timer_command: bool,
    /// Shows the boot device with no flag set, as `ipmi_sim` does.
    pub hides_boot_flags: bool,
    /// Ignores a choice of the disk under UEFI that has another selector.
    pub uefi_disk_selector: Option<u8>,
    /// What befalls the next requests with a network function and command.
    pub mishaps: HashMap<[u8; 2], VecDeque<Mishap>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    RequestLost,
    /// Carried out, but not answered.
    ReplyLost,
    /// Answered with this completion code and no data, and not carried out.
    Code(u8),
    /// Carried out, and answered with a broken signature.
    Tampered,
    /// Not carried out. The session's last reply is sent again.
    Replayed,
}

impl IpmiFaults {
    pub fn befall(&mut self, command: [u8; 2], mishaps: impl IntoIterator<Item = Mishap>) {
        self.mishaps.entry(command).or_default().extend(mishaps);
    }
}
