//! The settings of network boot.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Settings;
use crate::netboot::{AddressSettings, DhcpMode, NetbootSettings};

const DEFAULT_LEASE_TIME: Duration = Duration::from_hours(1);

/// `None` if network boot is off. No setting turns it on, or makes metald a DHCP server, by implication.
pub(super) fn prepare(settings: &Settings, http_address: SocketAddr) -> Result<Option<NetbootSettings>> {
    let for_server = [
        ("dhcp-range", settings.dhcp_range.is_some()),
        ("dhcp-reserve", settings.dhcp_reserve.is_some()),
        ("dhcp-router", settings.dhcp_router.is_some()),
        ("dhcp-dns", settings.dhcp_dns.is_some()),
        ("dhcp-lease-time", settings.dhcp_lease_time.is_some()),
    ];
    let for_all = [("dhcp", settings.dhcp.is_some()), ("ipxe-dir", settings.ipxe_dir.is_some())];
    let first_given = |flags: &[(&'static str, bool)]| flags.iter().find(|(_, given)| *given).map(|(flag, _)| *flag);
    let Some(interface) = settings.netboot_interface.clone() else {
        return match first_given(&for_all).or(first_given(&for_server)) {
            Some(flag) => bail!("--{flag} needs --netboot-interface"),
            None => Ok(None),
        };
    };
    let addresses = AddressSettings {
        ranges: settings.dhcp_range.clone().unwrap_or_default(),
        reservations: settings.dhcp_reserve.clone().unwrap_or_default(),
        routers: settings.dhcp_router.clone().unwrap_or_default(),
        name_servers: settings.dhcp_dns.clone().unwrap_or_default(),
        lease_time: settings.dhcp_lease_time.map_or(DEFAULT_LEASE_TIME, |period| period.0),
    };
    let mode = settings.dhcp.unwrap_or_default();
    match (mode, first_given(&for_server)) {
        (DhcpMode::Server, _) if addresses.ranges.is_empty() && addresses.reservations.is_empty() => {
            bail!("--dhcp server needs addresses to give; add --dhcp-range or --dhcp-reserve")
        }
        (DhcpMode::Proxy | DhcpMode::None, Some(flag)) => {
            bail!("--{flag} needs --dhcp server; without that, the site's own DHCP server gives the addresses")
        }
        _ => {
            Ok(Some(NetbootSettings { interface, mode, addresses, ipxe_dir: settings.ipxe_dir.clone(), http_address }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode_for(file: &str) -> Result<Option<DhcpMode>, String> {
        let prepared = prepare(&toml::from_str(file).unwrap(), ([0, 0, 0, 0], 7180).into());
        prepared.map(|settings| Some(settings?.mode)).map_err(|error| error.to_string())
    }

    #[test]
    fn it_is_off_without_an_interface_and_a_proxy_unless_told_otherwise() {
        let (on, range) = ("netboot-interface = 'eth1'\n", "dhcp-range = ['192.0.2.10 - 192.0.2.99']\n");
        assert_eq!((mode_for(""), mode_for(on)), (Ok(None), Ok(Some(DhcpMode::Proxy))));
        assert_eq!(mode_for(&format!("{on}{range}dhcp = 'server'")), Ok(Some(DhcpMode::Server)));
        assert_eq!(mode_for(range), Err("--dhcp-range needs --netboot-interface".to_owned()));
        assert!(mode_for(&format!("{on}{range}")).unwrap_err().starts_with("--dhcp-range needs --dhcp server"));
        assert!(mode_for(&format!("{on}dhcp = 'server'")).unwrap_err().contains("add --dhcp-range"));
    }
}
