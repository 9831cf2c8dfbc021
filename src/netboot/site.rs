//! The URLs of what machines boot.
//!
//! They name the interface's own address, whatever `--host-url` says: only this daemon knows of the boot.

use std::net::Ipv4Addr;

use crate::resources::mac::Mac;

pub(super) const PREFIX: &str = "/netboot";
/// The script that anyone may ask for by name.
pub(super) const OPEN_SCRIPT: &str = "boot.ipxe";

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: Ipv4Addr,
    pub http_port: u16,
}

impl Site {
    pub fn origin(&self) -> String {
        format!("http://{}:{}", self.address, self.http_port)
    }

    pub(super) fn url(&self, name: &str) -> String {
        format!("{}{PREFIX}/{name}", self.origin())
    }

    pub(super) fn host_url(&self, mac: Mac, name: &str) -> String {
        self.url(&format!("{}/{name}", mac.to_string().replace(':', "-")))
    }
}
