//! What the network boot service counts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(super) type ByMac = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub(super) struct Metrics {
    pub dhcp_replies: Counter,
    pub dhcp_malformed: Counter,
    pub dhcp_exhausted: Counter,
    pub dhcp_declines: Counter,
    pub tftp_transfers: Counter,
    pub tftp_malformed: Counter,
    pub tftp_refused: Counter,
    pub strangers: ByMac,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let to = registry.sub_registry_with_prefix("metald_netboot");
        for (name, help, counter) in [
            ("dhcp_replies", "DHCP replies sent", &self.dhcp_replies),
            ("dhcp_malformed", "DHCP packets dropped as malformed", &self.dhcp_malformed),
            ("dhcp_exhausted", "DHCP requests for which no address was free", &self.dhcp_exhausted),
            ("dhcp_declines", "Addresses that a machine found in use", &self.dhcp_declines),
            ("tftp_transfers", "Files sent whole by TFTP", &self.tftp_transfers),
            ("tftp_malformed", "TFTP packets dropped as malformed", &self.tftp_malformed),
            ("tftp_refused", "TFTP requests to write, for unknown names, or past a limit", &self.tftp_refused),
        ] {
            to.register(name, help, counter.clone());
        }
        let help = "When a MAC of no host last asked for a boot file";
        to.register("stranger_last_seen_seconds", help, self.strangers.clone());
    }
}
