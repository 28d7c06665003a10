"""`kill -9` at random moments, on SQLite and on Postgres. Later workers resume what is left."""

import tempfile
from pathlib import Path


def main(quick: bool) -> None:
    # Imported here, because every worker imports this package and should start quickly.
    from benchmarks.crashes.trial import Trial
    from benchmarks.harness import print_table, verdict
    from benchmarks.postgres import PostgresServer

    rows, all_faults = [], []
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as server:
        stores = {"SQLite": str(Path(folder) / "threads.db"), "Postgres": server.create_database()}
        for name, address in stores.items():
            report = Trial(address).run(3 if quick else 100)
            faults = report.broken_states, report.wrong_results, report.needless_reruns
            counts = report.kills, report.threads, report.tasks, report.reruns
            rows.append([name, *counts, *map(len, faults), "no faults", verdict(not any(faults))])
            all_faults += [f"{name}: {fault}" for kind in faults for fault in kind]
    print_table(
        [
            *("Store", "Kills", "Threads", "Tasks", "Reruns"),
            *("Broken states", "Wrong results", "Needless reruns", "Target", "Result"),
        ],
        rows,
        "A result is wrong if any checkpoint differs from an undisturbed run's. A rerun is "
        "needless unless its task was in flight at the kill.",
    )
    if all_faults:
        raise SystemExit("\n".join(all_faults))
