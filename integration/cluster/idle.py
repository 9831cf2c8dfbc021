"""An idle fleet causes no writes but Lease renewals, by the API server's audit log."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from cluster import machines
from cluster.installation import describe_request
from cluster.site import Site
from harness import hosts
from harness.api import Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context

FULL_HOSTS = 300
SHORT_HOSTS = 20
# Each BMC is read at least once a minute.
FULL_SECONDS = 130
SHORT_SECONDS = 70
# The last writes of a boot record how much of the ISO was read.
QUIET_SECONDS = 6
_READS = {"get", "list", "watch"}


@contextmanager
def expecting_no_writes(context: Context) -> Iterator[None]:
    """Boots a fleet, and watches it during the block, or for longer if that is too short."""
    count, seconds = (SHORT_HOSTS, SHORT_SECONDS) if context.short else (FULL_HOSTS, FULL_SECONDS)
    site = Site(context, count)
    cluster = site.cluster
    site.add_hosts(range(count))
    machines.wait_until_booted(cluster, site.fleet, range(count), seconds=300)
    names = [site.name_of(index) for index in range(count)]
    cluster.wait_until_provisioned(names, seconds=300)
    cluster.wait_for_hosts("every ISO to count as read", names, _was_read)
    time.sleep(QUIET_SECONDS)

    started, seen, before = time.monotonic(), len(cluster.audit_events()), site.fleet.machines()
    yield
    time.sleep(max(0, started + seconds - time.monotonic()))
    writes = [event for event in cluster.audit_events()[seen:] if event["verb"] not in _READS]
    elapsed = time.monotonic() - started

    others = Counter(describe_request(event) for event in writes if not _is_renewal(event))
    expect(not others, f"an idle fleet caused {others.total()} writes: {others.most_common(10)}")
    renewed = {event["objectRef"]["name"] for event in writes}
    expect_equal("the renewed Leases", renewed, {f"metald-{shard.name}" for shard in site.shards})
    for then, now in zip(before, machines.expect_one_boot(site.fleet), strict=True):
        expect(now.requests > then.requests, f"{now.address} was not polled in {elapsed:.0f} s")
    cluster.expect_nothing_forbidden()
    passed(
        f"idle: in {elapsed:.0f} s all {count} BMCs were polled, "
        f"and the only writes were {len(writes)} Lease renewals"
    )


def _was_read(host: Json) -> bool:
    return hosts.condition_of(host, "ImageRead").get("status") == "True"


def _is_renewal(event: Json) -> bool:
    return event["verb"] in ("update", "patch") and event["objectRef"]["resource"] == "leases"
