//! `metald netboot`

use std::net::Ipv4Addr;

use anyhow::Result;

use super::output::print;
use crate::daemon::MEDIA_PORT;
use crate::netboot::{Site, SiteServer, snippet};

/// Help with network boot
#[derive(clap::Args)]
pub struct Netboot {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the lines that make the site's DHCP server lead machines to `metald serve --dhcp none`
    Config {
        server: SiteServer,
        /// The address of the daemon's --netboot-interface
        #[arg(long, value_name = "ADDR")]
        address: Ipv4Addr,
        /// The port of its --media-listen
        #[arg(long, value_name = "PORT", default_value_t = MEDIA_PORT)]
        media_port: u16,
    },
}

impl Netboot {
    pub fn run(self) -> Result<()> {
        let Command::Config { server, address, media_port } = self.command;
        print(&format!("{}\n", snippet(server, &Site { address, http_port: media_port })))
    }
}
