import argparse

from benchmarks.long_runs import PARTS, main

parser = argparse.ArgumentParser(prog="python -m benchmarks.long_runs")
parser.add_argument("part", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
parser.add_argument("--quick", action="store_true", help="check that they run, in seconds")
arguments = parser.parse_args()
if unknown := set(arguments.part) - set(PARTS):
    parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
main(arguments.quick, arguments.part or PARTS)
