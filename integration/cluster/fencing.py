"""A leader that is frozen with a power command in hand does not send it when it wakes.

A stand-in before the BMC answers each reset with a redirect, so the leader has to send it again.
The moment between the two is the test's to choose.
"""

import http.client
import signal
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import machines
from cluster.installation import Cluster, Replica
from harness import hosts
from harness.api import HOSTS, SECRETS
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.fleet import SYSTEM, Fleet
from harness.ports import free_port

WAKING_SECONDS = 4


class Redirector:
    """Passes requests on to a BMC, but a reset only once it has come back by its own redirect."""

    def __init__(self, context: Context, bmc: str) -> None:
        self.port = free_port()
        self.resets = 0
        self.followed: list[int] = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path, _, number = self.path.partition("?")
                if number:
                    outer.followed.append(int(number))
                elif path.endswith("ComputerSystem.Reset"):
                    outer.resets += 1
                    headers = [("Location", f"{path}?{outer.resets}"), ("Content-Length", "0")]
                    outer.may_answer.wait(60)
                    self.answer(307, headers, b"")
                    return
                with closing(http.client.HTTPConnection(bmc, timeout=30)) as connection:
                    connection.request(self.command, path, body, dict(self.headers))
                    response = connection.getresponse()
                    self.answer(response.status, response.getheaders(), response.read())

            def answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
                self.send_response_only(status)
                for name, value in headers:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        for method in ("POST", "PATCH", "DELETE"):
            setattr(Handler, f"do_{method}", Handler.do_GET)
        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        context.cleanup.enter_context(server)
        threading.Thread(target=server.serve_forever).start()
        context.cleanup.callback(server.shutdown)


def run(context: Context) -> None:
    cluster = Cluster(context, "--rbac-and-crds-only")
    fleet = Fleet(context, 1)
    bmc = Redirector(context, fleet.machines()[0].address.removeprefix("http://"))
    (host,) = fleet.manifests()
    name = hosts.name_of(host)
    host["spec"]["bmc"]["address"] = f"redfish-virtualmedia+http://127.0.0.1:{bmc.port}{SYSTEM}"
    host["spec"]["disablePowerOff"] = True
    leader = Replica(cluster, name="leader").start()
    cluster.wait_for("a leader", leader.leads)
    standby = Replica(cluster, name="standby").start()
    with cluster.connect() as api:
        api.create(SECRETS, hosts.bmc_secret())
        api.create(HOSTS, host)
    machines.wait_until_booted(cluster, fleet, [0])
    cluster.wait_until_provisioned([name])
    expect_equal("the redirects that a leader in office followed", bmc.followed, [1])

    bmc.may_answer.clear()
    cluster.patch_host(name, {"metadata": {"annotations": {"reboot.metal3.io": '{"mode":"hard"}'}}})
    cluster.wait_for("the reset", lambda: bmc.resets == 2)
    leader.should_run = False
    leader.process.send(signal.SIGSTOP)
    bmc.may_answer.set()
    cluster.wait_for("the standby to lead", standby.leads)
    leader.process.send(signal.SIGCONT)
    time.sleep(WAKING_SECONDS)
    leader.process.expect_running()
    expect(2 not in bmc.followed, "a deposed leader sent its reset")
    passed("a leader that was frozen past its Lease with a reset in hand did not send it")
