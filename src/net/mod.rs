//! What the daemon's listeners and clients share.

pub mod guard;
