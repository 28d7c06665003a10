"""Wrote the two stores here: `python -m tests.durable.format_1.make`.

They stand for users' threads, so they are never written again. A new format gets a new folder.
"""

from pathlib import Path

from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.durable.format_1.graph import build, pause_threads
from tests.postgres import PostgresServer

SQLITE_FILE = Path(__file__).with_name("threads.sqlite")
POSTGRES_DUMP = Path(__file__).with_name("threads.sql")


def main():
    if SQLITE_FILE.exists() or POSTGRES_DUMP.exists():
        raise SystemExit("The stores exist already, and must stay as they are.")
    with SqliteSaver(SQLITE_FILE) as saver:
        pause_threads(build(saver, []))
    with PostgresServer() as server:
        dsn = server.create_database()
        with PostgresSaver(dsn) as saver:
            pause_threads(build(saver, []))
        POSTGRES_DUMP.write_text(server.dump(dsn), encoding="utf-8")


if __name__ == "__main__":
    main()
