import argparse
from pathlib import Path

from benchmarks.harness import ROOT
from benchmarks.tail.suite import main

parser = argparse.ArgumentParser(prog="python -m benchmarks.tail")
parser.add_argument("--quick", action="store_true", help="check that it runs, in seconds")
parser.add_argument("--times", type=int, default=1, help="run this many times as long")
parser.add_argument(
    "--plot",
    nargs="?",
    type=Path,
    const=ROOT / "docs" / "images" / "tail-latency.png",
    help="draw the latency distributions (default: docs/images/tail-latency.png)",
)
arguments = parser.parse_args()
if arguments.times < 1:
    parser.error("--times must be 1 or more")
main(arguments.quick, arguments.times, arguments.plot)
