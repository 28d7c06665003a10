"""A chat service behind FastAPI on Postgres: the highest rate at which its tail stays short."""

from benchmarks.harness import run
from benchmarks.postgres import PostgresServer


def main(quick: bool) -> None:
    from benchmarks.service.report import report  # here, so that no server loads it

    with PostgresServer() as postgres:
        run(report(postgres, quick))
