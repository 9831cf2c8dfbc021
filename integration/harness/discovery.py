"""Finds scenarios: `scenarios/virtual_media.py` is the scenario `virtual-media`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from harness.context import Context
from harness.paths import INTEGRATION


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    parts: tuple[str, ...]
    short_parts: tuple[str, ...]
    run: Callable[[Context], None]


def find_scenarios() -> dict[str, Scenario]:
    scenarios = {}
    for file in sorted((INTEGRATION / "scenarios").glob("[!_]*.py")):
        module = importlib.import_module(f"scenarios.{file.stem}")
        name = file.stem.replace("_", "-")
        summary = (module.__doc__ or "").partition("\n")[0]
        parts = getattr(module, "PARTS", ())
        short_parts = getattr(module, "SHORT_PARTS", parts)
        scenarios[name] = Scenario(name, summary, parts, short_parts, module.run)
    return scenarios
