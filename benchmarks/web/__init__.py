"""A graph behind uvicorn: request rates under open-loop load, shedding, and dropped clients."""

from benchmarks.harness import run
from benchmarks.web import crowd, rates


def main(quick: bool) -> None:
    run(rates.report(quick))
    run(crowd.report(quick))
