"""Runs haproxy where a cluster would have a Service."""

import socket
from collections.abc import Sequence

from harness import install
from harness.context import Context

# No health checks, so a dead or frozen server is tried as often as a live one.
_HTTP = """
    mode http
    option httplog
    timeout server 1500ms
    retry-on all-retryable-errors
"""
# TLS is passed through and cannot be repeated, so here a probe takes servers out.
_TLS = """
    mode tcp
    timeout server 60s
    option httpchk GET /readyz
    default-server check check-ssl verify none inter 1s fall 2 rise 1
    default-server on-marked-down shutdown-sessions
"""


def balance_http(context: Context, name: str, port: int, targets: Sequence[int]) -> None:
    """A request that gets no answer within 2 s, or a 5xx, goes to the next server."""
    _start(context, name, port, targets, _HTTP)


def balance_tls(context: Context, name: str, port: int, targets: Sequence[int]) -> None:
    _start(context, name, port, targets, _TLS)


def _start(context: Context, name: str, port: int, targets: Sequence[int], rules: str) -> None:
    install.debian("haproxy")
    lines = [
        "global",
        "    maxconn 500",
        "    log stdout format iso local0",
        f"listen {name}",
        f"    bind 127.0.0.1:{port}",
        "    log global",
        "    balance roundrobin",
        "    timeout client 60s",
        "    timeout connect 400ms",
        "    retries 10",
        "    option redispatch 1",
        rules,
        *(f"    server {target} 127.0.0.1:{target}" for target in targets),
    ]
    config = context.folder / f"{name}.cfg"
    config.write_text("\n".join(lines) + "\n")
    proxy = context.start(name, ["/usr/sbin/haproxy", "-db", "-f", config])

    def accepts() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    proxy.wait_until_ready(accepts)
