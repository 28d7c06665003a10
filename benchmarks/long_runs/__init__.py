"""Durable runs and timers on Postgres: crashes, a big idle store, time to start, throughput."""

import importlib
from collections.abc import Sequence

PARTS = ("crashes", "crowded", "throughput", "direct")


def main(quick: bool, parts: Sequence[str] = PARTS) -> None:
    # Imported here, because every worker imports this package and should start quickly.
    for part in parts:
        importlib.import_module(f"{__name__}.{part}").measure(quick)
