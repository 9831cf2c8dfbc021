"""The command line of `integration/run`."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from harness.checks import ScenarioError
from harness.context import Context
from harness.discovery import Scenario, find_scenarios


def parse_arguments(scenarios: dict[str, Scenario]) -> argparse.Namespace:
    listing = "\n".join(f"  {name:20}{each.summary}" for name, each in scenarios.items())
    parser = argparse.ArgumentParser(
        prog="integration/run",
        description="Run one scenario in full, or the short form of every scenario.",
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenario", nargs="?", choices=scenarios, metavar="SCENARIO")
    parser.add_argument("--short", action="store_true", help="run the short form")
    parser.add_argument("--seed", type=int, default=1, help="seed of random choices (default: 1)")
    parser.add_argument(
        "--part", action="append", default=[], help="run only this part of SCENARIO (repeatable)"
    )
    arguments = parser.parse_args()
    known = scenarios[arguments.scenario].parts if arguments.scenario else ()
    if not set(arguments.part) <= set(known):
        parser.error(f"--part takes {', '.join(known) or 'a scenario that has parts'}")
    return arguments


def passes(scenario: Scenario, *, short: bool, seed: int, parts: list[str]) -> bool:
    print(f"== {scenario.name} ({'short' if short else 'full'}, seed {seed})")
    chosen = tuple(parts) or (scenario.short_parts if short else scenario.parts)
    started = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix=f"metald-{scenario.name}-"))
    try:
        with ExitStack() as cleanup:
            scenario.run(Context(folder, short, seed, chosen, cleanup))
    except ScenarioError as error:
        print(error)
    except Exception:
        traceback.print_exc(file=sys.stdout)
    else:
        shutil.rmtree(folder)
        print(f"PASS {scenario.name} in {time.monotonic() - started:.0f} s")
        return True
    print(f"FAIL {scenario.name}; its logs and data are kept in {folder}")
    return False


def main() -> int:
    # Children have process groups of their own, so only unwinding the stack ends them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    scenarios = find_scenarios()
    arguments = parse_arguments(scenarios)
    chosen = [scenarios[arguments.scenario]] if arguments.scenario else scenarios.values()
    short = arguments.short or not arguments.scenario
    try:
        results = [
            passes(scenario, short=short, seed=arguments.seed, parts=arguments.part)
            for scenario in chosen
        ]
    except KeyboardInterrupt:
        print("interrupted")
        return 130
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
