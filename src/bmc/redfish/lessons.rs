//! What has worked on a BMC where the first standard way did not.
//!
//! A lesson only decides what is tried first, so a stale one costs a request and no more.

use crate::bmc::profiles::InsertParameter;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lessons {
    pub patch_match: Option<IfMatch>,
    pub post_match: Option<IfMatch>,
    pub insert: Option<InsertForm>,
    /// The order of a drive's slots has changed.
    pub moved_slots: bool,
    pub needs_https: bool,
    pub boot_place: Place,
    pub boot_keys: Option<Keys>,
    pub refuses_continuous: bool,
    pub refuses_none: bool,
    pub mode_in_bios: bool,
    pub import_target_is_text: bool,
    pub lacks_import: bool,
}

/// What a write carries as `If-Match`. Each is the only one that some BMC takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfMatch {
    Etag,
    StrongEtag,
    Omitted,
    Star,
}

impl IfMatch {
    pub const ALL: [Self; 4] = [Self::Etag, Self::StrongEtag, Self::Omitted, Self::Star];

    pub fn header(self, etag: Option<&str>) -> Option<&str> {
        match self {
            Self::Etag => etag,
            Self::StrongEtag => etag.map(|etag| etag.trim_start_matches("W/")),
            Self::Omitted => None,
            Self::Star => Some("*"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct InsertForm {
    pub by_patch: bool,
    pub parameters: Vec<InsertParameter>,
}

/// Where boot keys are written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    /// Each in the settings object if that has the key, else in the system.
    #[default]
    AsShown,
    Settings,
    System,
}

/// Which boot keys go with the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    /// `Enabled`, since some BMCs reset it when it is left out.
    Pair,
    /// The mode too, even if it stays as it is.
    All,
    /// Only those that change.
    Changed,
}

/// The usual order, with `first` moved to the front.
pub fn starting_with<T: Copy + PartialEq>(first: T, usual: &[T]) -> Vec<T> {
    [first].into_iter().chain(usual.iter().copied().filter(|other| *other != first)).collect()
}
