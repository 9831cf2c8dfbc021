//! The daemon in the place of assisted-image-service.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bases;
mod cache;
mod credentials;
mod protocol;
mod routes;
mod site;
#[path = "../support/mod.rs"]
mod support;
