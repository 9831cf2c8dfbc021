"""Runs `metald serve`, confined to loopback."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness import hosts, install
from harness.api import CONNECTION_ERRORS, HOSTS, Api, Endpoint
from harness.checks import ScenarioError, wait_for
from harness.context import Context
from harness.ports import free_port
from harness.processes import Command

T = TypeVar("T")

_HOSTS_TO_EXPLAIN = 5


class Daemon:
    """A daemon that is ready when the constructor returns.

    `flags` are added to `metald serve`. `wrapper` is a command to run it under, such as strace.
    """

    def __init__(
        self,
        context: Context,
        *flags: str | Path,
        name: str = "metald",
        wrapper: Command = (),
        media_port: int | None = None,
        media_address: str = "127.0.0.1",
    ) -> None:
        self._context = context
        self._name = name
        self.data_dir = context.folder / f"{name}-data"
        self.kubeconfig = self.data_dir / "admin.kubeconfig"
        # Fixed, since attached ISOs keep their URLs across restarts. The TLS and agent listeners
        # take the next two.
        self.media_port = media_port or free_port(consecutive=3)
        self._command: Command = [
            *wrapper,
            install.metald(),
            "serve",
            *("--data-dir", self.data_dir),
            *("--api-listen", f"127.0.0.1:{free_port()}"),
            *("--media-listen", f"{media_address}:{self.media_port}"),
            *("--allow-network", "127.0.0.0/8"),
            *flags,
        ]
        self.start()

    def start(self) -> None:
        """Start again, on the same data and ports, after `kill` or `stop`."""
        self.process = self._context.start(self._name, self._command)
        self.process.wait_until_ready(self._is_ready)

    def kill(self) -> None:
        self.process.expect_running()
        self.process.kill()

    def stop(self) -> None:
        """Send SIGTERM, and fail unless the daemon exits with 0."""
        self.process.expect_clean_stop()

    def endpoint(self) -> Endpoint:
        return Endpoint.from_kubeconfig(self.kubeconfig)

    def connect(self) -> Api:
        return Api(self.endpoint())

    def wait_for(
        self,
        what: str,
        probe: Callable[[], T | None],
        *,
        seconds: float,
        interval: float = 0.1,
        explain: Callable[[], str] = str,
    ) -> T:
        """Like `checks.wait_for`, but gives up if the daemon dies, and explains a timeout."""

        def probe_while_running() -> T | None:
            self.process.expect_running()
            return probe()

        return wait_for(
            what,
            probe_while_running,
            seconds=seconds,
            interval=interval,
            explain=lambda: f"{explain()}\n{self.explain()}".lstrip(),
        )

    def explain(self) -> str:
        """The status of the hosts that are most likely stuck, and the end of the log."""
        try:
            with self.connect() as api:
                found = api.items(HOSTS)
        except (ScenarioError, *CONNECTION_ERRORS) as error:
            return f"could not list the hosts: {error}\n{self.process.log_tail()}"
        found.sort(
            key=lambda host: (
                hosts.state_of(host) == "provisioned",
                hosts.condition_of(host, "ImageRead").get("status") == "True",
            )
        )
        return "\n".join([*map(hosts.describe, found[:_HOSTS_TO_EXPLAIN]), self.process.log_tail()])

    def _is_ready(self) -> bool:
        with self.connect() as api:
            return api.request("GET", "/readyz").status == 200
