//! The subcommands, run as a user would run them, against a real daemon and simulated machines.

mod applying;
mod bmc_tools;
mod boot_device;
mod connecting;
mod deleting;
mod demo;
mod images;
mod importing;
mod manifests;
mod reading;
mod shell;
#[path = "../support/mod.rs"]
mod support;
mod waiting;
