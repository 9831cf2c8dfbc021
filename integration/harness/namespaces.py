"""Moves the calling thread, and what it starts, between network namespaces."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from harness.checks import expect

_CLONE_NEWNET = 0x40000000
_CURRENT = Path("/proc/thread-self/ns/net")
_HOME = Path(f"/proc/self/fd/{os.open(_CURRENT, os.O_RDONLY)}")
_LIBC = ctypes.CDLL(None)


@contextmanager
def inside(namespace: Path | None) -> Iterator[None]:
    """`None` makes a new one. A socket stays in the namespace that it was opened in."""
    if namespace and namespace.samefile(_CURRENT):
        yield
        return
    with _CURRENT.open() as earlier:
        if namespace:
            with namespace.open() as handle:
                status = _LIBC.setns(handle.fileno(), _CLONE_NEWNET)
        else:
            status = _LIBC.unshare(_CLONE_NEWNET)
        expect(status == 0, "run as root: this needs network namespaces")
        try:
            yield
        finally:
            _LIBC.setns(earlier.fileno(), _CLONE_NEWNET)


def at_home() -> AbstractContextManager[None]:
    """The one that the run began in, from which packages can be fetched."""
    return inside(_HOME)
