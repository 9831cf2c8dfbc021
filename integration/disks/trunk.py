"""Joins a VLAN on one bridge to the untagged traffic of another. Takes VLAN TAGGED UNTAGGED.

It stands in for a VLAN link, which not every kernel that runs these tests can make.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
from contextlib import suppress

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002


def tap_on(bridge: str) -> int:
    tap, name = os.open("/dev/net/tun", os.O_RDWR), f"to-{bridge}"
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    subprocess.run(["ip", "link", "set", name, "master", bridge, "up"], check=True)
    return tap


def main() -> None:
    tag = struct.pack("!HH", 0x8100, int(sys.argv[1]))
    tagged, untagged = map(tap_on, sys.argv[2:])
    while True:
        for tap in select.select([tagged, untagged], [], [])[0]:
            frame = os.read(tap, 65536)
            with suppress(OSError):
                if tap == untagged:
                    os.write(tagged, frame[:12] + tag + frame[12:])
                elif frame[12:16] == tag:
                    os.write(untagged, frame[:12] + frame[16:])


if __name__ == "__main__":
    main()
