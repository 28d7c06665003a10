"""Very wide, very long and very large graphs: time, memory, and sharing the event loop."""

from benchmarks.scale import building, memory, stalls


def main(quick: bool) -> None:
    memory.report(quick)
    stalls.report(quick)
    building.report(quick)
