"""What one run of a scenario is given."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.processes import Command, Process


@dataclass(frozen=True)
class Context:
    folder: Path  # Empty at the start; removed after a pass and kept after a failure.
    short: bool
    seed: int
    parts: tuple[str, ...]  # Those of the scenario's `PARTS` that are to run.
    cleanup: ExitStack  # Unwound when the scenario ends, however it ends.

    def start(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Process:
        """Start a server that logs to `NAME.log` and is stopped when the scenario ends."""
        process = Process(name, command, self.folder / f"{name}.log", env)
        self.cleanup.callback(process.stop)
        return process

    def subfolder(self, name: str) -> Path:
        path = self.folder / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def section(self, name: str) -> Iterator["Context"]:
        """A context with a folder of its own, whose servers are stopped at the end of the block."""
        with ExitStack() as cleanup:
            yield replace(self, folder=self.subfolder(name), cleanup=cleanup)

    def run_part(self, name: str, step: Callable[["Context"], None]) -> None:
        """Run `step` in a section, between a heading and the time that it took."""
        print(f"-- {name}")
        started = time.monotonic()
        with self.section(name) as section:
            step(section)
        print(f"     {name} took {time.monotonic() - started:.0f} s")
