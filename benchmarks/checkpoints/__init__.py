"""What saving costs, beside LangGraph with its matching saver. Both use durability="sync"."""

from benchmarks.harness import run
from benchmarks.postgres import PostgresServer


def main(quick: bool) -> None:
    from benchmarks.checkpoints import growth, speed  # here, so that `stores` loads no engine

    run(speed.in_memory(quick))
    with PostgresServer() as server:
        run(speed.concurrent_threads(server, quick))
        run(growth.sizes(server, quick))
        run(growth.late_steps(server, quick))
