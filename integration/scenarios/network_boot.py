"""metald boots machines by DHCP, TFTP and iPXE, inside network namespaces of the scenario's own."""

from harness import install
from harness.context import Context
from netboot import benchmark, disks, failover, live_isos, protocols, site_servers

_STEPS = {
    "protocols": protocols.run,
    "site-servers": site_servers.run,
    "benchmark": benchmark.run,
    "bios": disks.run_bios,
    "uefi": disks.run_uefi,
    "proxy": disks.run_proxy,
    "live-isos": live_isos.run,
    "failover": failover.run,
}
PARTS = tuple(_STEPS)
SHORT_PARTS = ("protocols", "site-servers", "benchmark", "bios")


def run(context: Context) -> None:
    # Built here, since each part is cut off from the network.
    install.metald()
    for name in context.parts:
        context.run_part(name, _STEPS[name])
