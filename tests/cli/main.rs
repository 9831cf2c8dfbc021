//! The subcommands, run as a user would run them, against a real daemon and simulated machines.

mod applying;
mod connecting;
mod deleting;
mod demo;
mod importing;
mod manifests;
mod reading;
mod shell;
#[path = "../support/mod.rs"]
mod support;
mod waiting;
