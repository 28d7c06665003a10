"""Run benchmark suites. A suite is a module or package here that has a `main(quick: bool)`."""

import argparse
import importlib
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import LOOP_NAME, ROOT, version_of


def find_suites() -> list[str]:
    """Read the sources instead of importing them: a suite may need an extra that is missing."""
    here = Path(__file__).parent
    sources = {path.stem: path for path in here.glob("*.py")}
    sources |= {path.parent.name: path for path in here.glob("*/__init__.py")}
    has_main = re.compile(r"^(def main\(quick|from \S+ import .*\bmain\b)", re.MULTILINE)
    return sorted(
        name
        for name, path in sources.items()
        if not name.startswith("_") and has_main.search(path.read_text(encoding="utf-8"))
    )


def run_suite(name: str, quick: bool) -> int:
    print(f"## {name}{' (quick: too short to judge by)' if quick else ''}\n")
    started = time.perf_counter()
    try:
        importlib.import_module(f"benchmarks.{name}").main(quick)
    except ModuleNotFoundError as error:
        print(f"{name}: {error}. Install it with: pip install '.[bench]'", file=sys.stderr)
        return 1
    print(
        f"Python {platform.python_version()}, {LOOP_NAME}, LangGraph {version_of('langgraph')}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. "
        f"Took {time.perf_counter() - started:.0f} s.\n"
    )
    return 0


def main() -> int:
    suites = find_suites()
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="check that they run, in seconds")
    arguments = parser.parse_args()
    for name in arguments.suite:
        if name not in suites:
            parser.error(f"there is no suite {name!r}; choose from {', '.join(suites)}")
    chosen = arguments.suite or suites
    if len(chosen) == 1:
        return run_suite(chosen[0], arguments.quick)
    # A process each, so that one suite's heap and threads do not slow the next.
    command = [sys.executable, "-m", "benchmarks", *(["--quick"] if arguments.quick else [])]
    codes = [subprocess.run([*command, name], cwd=ROOT).returncode for name in chosen]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
