"""The barrier's long tail, beside LangGraph. See also `python -m benchmarks.tail --help`."""


def main(quick: bool) -> None:
    from benchmarks.tail import suite  # here, so that LangGraph's process does not load our engine

    suite.main(quick)
