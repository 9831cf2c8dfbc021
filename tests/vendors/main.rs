//! The daemon against BMCs that depart from the standard.
//!
//! Each test shows that its defect is real: metald met it, or a naive client fails on a twin of the same BMC.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod ami;
mod bad_input;
mod combinations;
mod dell;
mod hpe;
mod identities;
#[allow(dead_code, reason = "the tests of hosts use the rest")]
#[path = "../hosts/lab.rs"]
mod lab;
mod lenovo;
mod naive;
mod openbmc;
mod others;
mod rig;
mod simulate;
mod supermicro;
#[path = "../support/mod.rs"]
mod support;
