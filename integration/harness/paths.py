"""Where the checkout, the shared files and the tool cache are."""

import os
from pathlib import Path

from harness.checks import expect

INTEGRATION = Path(__file__).resolve().parents[1]
REPOSITORY = INTEGRATION.parent
# Outside the checkout, so that clones share it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metald-integration"


def shared(name: str) -> Path:
    """A file or folder of `../shared`, which is not part of the repository."""
    path = REPOSITORY.parent / "shared" / name
    expect(path.exists(), f"{path} is missing: put the `shared` folder beside the checkout")
    return path
