"""A graph behind uvicorn: request rates under open-loop load, shedding, and dropped clients."""

from benchmarks.harness import run


def main(quick: bool) -> None:
    from benchmarks.web import crowd, rates  # here, so that a contender's server loads neither

    run(rates.report(quick))
    run(crowd.report(quick))
