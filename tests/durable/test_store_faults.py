"""A fault in the store under a run: it recovers, or fails clearly and can be continued."""

import sqlite3
from contextlib import closing

import pytest

from bsp_async import CheckpointError, Command, SerializationError
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.durable import programs
from tests.durable.kit import asks, history, sketch


def test_a_run_outlasts_a_crash_of_the_database(postgres_server, postgres_dsn, config):
    with PostgresSaver(postgres_dsn) as saver:
        crash = {"crash": lambda _: postgres_server.restart(crash=True)}
        graph = sketch("START a crash b", **crash).compile(saver)
        assert graph.invoke({}, config) == {"log": ["a", "b"]}
        assert len(history(graph, config)) == 5


def test_a_database_that_stays_down_fails_the_run_clearly(postgres_server, postgres_dsn, config):
    with PostgresSaver(postgres_dsn) as saver, PostgresSaver(postgres_dsn, timeout=0.5) as hasty:
        saver.list_threads()
        graph = sketch("START a stop b", stop=lambda _: postgres_server.stop()).compile(hasty)
        with pytest.raises(CheckpointError, match="Postgres"):
            graph.invoke({}, config)
        postgres_server.start()
        graph = sketch("START a stop b").compile(saver)
        state = graph.get_state(config)
        assert (state.values, state.status) == ({"log": ["a"]}, "stopped")
        assert graph.invoke(None, config) == {"log": ["a", "stop", "b"]}


def test_a_pause_and_a_resume_work_behind_pgbouncer(pgbouncer, addresses, config):
    with PostgresSaver(pgbouncer.through(addresses("postgres"))) as saver:
        graph = sketch("START ask, START side", ask=asks("?")).compile(saver)
        graph.invoke({}, config)
        assert graph.invoke(Command(resume=1), config) == {"log": [1, "side"]}


def test_a_full_disk_fails_the_step_that_does_not_fit(tmp_path, thread, config, spawn):
    path = str(tmp_path / "threads.db")
    message, errors = spawn(programs.fill_the_disk, path, thread).communicate()
    assert "full" in message and errors == ""
    with SqliteSaver(path) as saver:
        graph = programs.piling(saver)
        assert graph.get_state(config).next == ("b",)
        assert list(map(len, graph.invoke(None, config)["pile"])) == [10, 2**21, 10]


def test_a_lock_that_is_not_given_up_fails_the_run_clearly(tmp_path, config):
    path = tmp_path / "threads.db"
    other = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    with SqliteSaver(path, timeout=0.05) as saver, closing(other):
        nodes = {"lock": lambda _: other.execute("BEGIN IMMEDIATE") and None}
        with pytest.raises(CheckpointError, match="holds its lock"):
            sketch("START a lock b", **nodes).compile(saver).invoke({}, config)
        other.execute("ROLLBACK")
        graph = sketch("START a lock b").compile(saver)
        assert graph.invoke(None, config) == {"log": ["a", "lock", "b"]}


@pytest.mark.parametrize("content", [b"notes", b"not a database " * 100])
def test_a_foreign_file_is_refused_and_left_alone(tmp_path, config, content):
    path = tmp_path / "threads.db"
    path.write_bytes(content)
    with SqliteSaver(path) as saver, pytest.raises(CheckpointError, match=r"threads\.db"):
        sketch("START a").compile(saver).invoke({}, config)
    assert path.read_bytes() == content


@pytest.mark.parametrize("table", ["bsp_checkpoints", "bsp_records"])
def test_damage_is_an_error_and_earlier_checkpoints_still_load(tmp_path, config, table):
    path = tmp_path / "threads.db"
    with SqliteSaver(path) as saver, closing(sqlite3.connect(path)) as db:
        graph = sketch("START a ask", ask=asks("?")).compile(saver)
        graph.invoke({}, config)
        earlier = graph.get_state(config).parent_config
        with db:
            last = f"(SELECT max(rowid) FROM {table})"
            db.execute(f"UPDATE {table} SET data = substr(data, 1, 20) WHERE rowid = {last}")
        for call in (lambda: graph.get_state(config), lambda: graph.invoke({}, config)):
            with pytest.raises(SerializationError, match="damaged"):
                call()
        graph.invoke(None, earlier)
        assert graph.invoke(Command(resume=1), config) == {"log": ["a", 1]}
