"""IPMI BMCs written elsewhere, ipmitool, and a relay that loses packets."""

import random
import selectors
import socket
import threading
from dataclasses import dataclass
from typing import Protocol

from harness import install
from harness.context import Context
from harness.hosts import BMC_PASSWORD, BMC_USERNAME
from harness.libvirt import Guest
from harness.paths import INTEGRATION
from harness.ports import free_port
from harness.processes import attempt, output_of

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Ipmitool:
    port: int
    suite: int = 3
    password: str = BMC_PASSWORD

    def run(self, *words: str) -> str:
        return output_of(self._command(*words))

    def answers(self) -> bool:
        return attempt(self._command("-R1", "power", "status")).returncode == 0

    def is_on(self) -> bool:
        return self.run("power", "status").split()[-1] == "on"

    def active_sessions(self) -> int:
        """Its own included."""
        return int(self.run("raw", "6", "0x3d", "0").split()[2], 16)

    def _command(self, *words: str) -> list[str]:
        target = ["-H", _LOOPBACK, "-p", str(self.port), "-U", BMC_USERNAME, "-P", self.password]
        return ["ipmitool", "-I", "lanplus", "-C", str(self.suite), "-N5", *target, *words]


class Peer(Protocol):
    ipmitool: Ipmitool

    def is_on(self) -> bool:
        """As seen without metald, and where possible without IPMI."""


class IpmiSim:
    """OpenIPMI's simulator, with `guest/chassis` for a machine."""

    def __init__(self, context: Context) -> None:
        install.debian("openipmi")
        self.ipmitool = Ipmitool(free_port())
        self._folder = folder = context.subfolder("ipmi-sim")
        for name, value in {"power": "0\n", "boot": "none\n", "changes": ""}.items():
            (folder / name).write_text(value)
        (folder / "lan.conf").write_text(f"""
name "sim"
set_working_mc 0x20
startlan 1
  addr {_LOOPBACK} {self.ipmitool.port}
  priv_limit admin
  allowed_auths_admin md5
  guid a123456789abcdefa123456789abcdef
endlan
chassis_control "{INTEGRATION / "guest/chassis"} {folder}"
user 2 true "{BMC_USERNAME}" "{BMC_PASSWORD}" admin 10 md5
""")
        (folder / "sim.emu").write_text(
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\n"
            "mc_enable 0x20\n"
        )
        files = ["-c", folder / "lan.conf", "-f", folder / "sim.emu", "-s", folder]
        process = context.start("ipmi_sim", ["ipmi_sim", "-n", *map(str, files)])
        process.wait_until_ready(self.ipmitool.answers)

    def is_on(self) -> bool:
        return (self._folder / "power").read_text().strip() == "1"

    def changes(self) -> list[str]:
        """Each command that reached the machine, such as `power 1`."""
        return (self._folder / "changes").read_text().splitlines()


class VirtualBmc:
    """OpenStack's virtualbmc, in front of one libvirt guest."""

    def __init__(self, context: Context, guest: Guest) -> None:
        install.debian("python3-libvirt")
        tools = install.pypi("virtualbmc", "virtualbmc==3.3.0", system_packages=True)
        self.ipmitool = Ipmitool(free_port())
        self._guest = guest
        folder = context.subfolder("virtualbmc")
        (folder / "bmcs").mkdir()
        (folder / "vbmc.conf").write_text(
            f"[default]\nconfig_dir = {folder}/bmcs\npid_file = {folder}/pid\n"
            f"server_port = {free_port()}\nserver_response_timeout = 30000\n"
        )
        env = {"VIRTUALBMC_CONFIG": str(folder / "vbmc.conf")}
        process = context.start("vbmcd", [tools / "vbmcd", "--foreground"], env)
        options = [
            *(f"--address={_LOOPBACK}", f"--port={self.ipmitool.port}"),
            *(f"--username={BMC_USERNAME}", f"--password={BMC_PASSWORD}"),
            f"--libvirt-uri={guest.libvirt.uri}",
        ]
        output_of([tools / "vbmc", "add", guest.name, *options], env=env)
        output_of([tools / "vbmc", "start", guest.name], env=env)
        process.wait_until_ready(self.ipmitool.answers)

    def is_on(self) -> bool:
        return self._guest.state() == "running"


class LossyRelay:
    """Passes UDP on to a port, and loses a share of the packets in each direction."""

    def __init__(self, context: Context, target_port: int, loss: float) -> None:
        self.packets = 0
        self.lost = 0
        self._target = (_LOOPBACK, target_port)
        self._loss = loss
        self._dice = random.Random(context.seed)
        self._selector = context.cleanup.enter_context(selectors.DefaultSelector())
        # Each client keeps a port of its own, since virtualbmc tells sessions apart by that.
        self._onward: dict[object, socket.socket] = {}
        self._front = self._open(None)
        self.port: int = self._front.getsockname()[1]
        self._stopping = threading.Event()
        thread = threading.Thread(target=self._relay)
        thread.start()
        context.cleanup.callback(thread.join)
        context.cleanup.callback(self._stopping.set)

    def _open(self, client: object) -> socket.socket:
        opened = socket.socket(type=socket.SOCK_DGRAM)
        opened.bind((_LOOPBACK, 0))
        self._selector.register(opened, selectors.EVENT_READ, (opened, client))
        return opened

    def _relay(self) -> None:
        while not self._stopping.is_set():
            for key, _ in self._selector.select(0.1):
                source, client = key.data
                packet, sender = source.recvfrom(2048)
                self.packets += 1
                if self._dice.random() < self._loss:
                    self.lost += 1
                elif client:
                    self._front.sendto(packet, client)
                else:
                    if sender not in self._onward:
                        self._onward[sender] = self._open(sender)
                    self._onward[sender].sendto(packet, self._target)
        for opened in (self._front, *self._onward.values()):
            opened.close()
