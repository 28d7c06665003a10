import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bsp_async import Command
from tests.deploys.kit import first, second
from tests.durable.format_1 import make as format_1
from tests.durable.format_2 import make as format_2
from tests.durable.kit import asks, copy_of, open_saver, sketch

GRAPHS = """
from tests.deploys.kit import *
from tests.deploys.test_check import nested
from tests.durable.format_1.graph import build

old, new = first(None), second(None)
lost = sketch("START draft approve", state=One).compile(name="shop")
renamed = lost.builder.compile(name="shop", renamed={"review": "approve"})
orders = build(None, [])
bare_orders = sketch("START first").compile(name="orders")
lost_inside = nested(None, "child", "other")
lost_child = nested(None, "other", "ask", True)
renamed_child = nested(None, "other", "ask", True, renamed={"child": "other"})
kept = nested(None, "other", "ask", True)
"""


def nested(saver, outer="child", inner="ask", keeps_state=None, **options):
    child = sketch(f"START {inner}", **{inner: asks("ok?")}).compile(keeps_state)
    return sketch(f"START {outer}", **{outer: child}).compile(saver, **options)


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request, project):
    (project / "graphs.py").write_text(GRAPHS)
    return request.param


@pytest.fixture
def db(kind, request, project):
    return str(project / "a.db") if kind == "sqlite" else request.getfixturevalue("postgres_dsn")


@pytest.fixture
def contents(kind, request):
    """All that a store holds, down to its bytes."""

    def of(db):
        if kind == "sqlite":
            return {path: path.read_bytes() for path in Path(db).parent.glob(f"{Path(db).name}*")}
        lines = request.getfixturevalue("postgres_server").dump(db).splitlines()
        return [line for line in lines if "restrict " not in line]  # a random key

    return of


def stuck(cli, graph, db):
    ended = cli(f"check graphs.py:{graph} --db '{db}' --json")
    found = {item["thread_id"]: item["reason"] for item in ended.json["threads"]["stuck"]}
    assert ended.code == bool(found or ended.json["findings"])
    return found


def test_it_lists_the_threads_that_the_graph_could_not_continue_and_why(cli, db, contents):
    with open_saver(db) as saver:
        first(saver).invoke({"price": 2.5}, {"thread_id": "paused"})
        first(saver).invoke({}, {"thread_id": "unpriced"})
        first(saver).invoke({"price": 1.0}, {"thread_id": "done"})
        first(saver).invoke(Command(resume=1), {"thread_id": "done"})
        second(saver).invoke({"cents": 1}, {"thread_id": "newer"})
        nested(saver).invoke({}, {"thread_id": "of another"})
    before = contents(db)
    [(thread, why)] = stuck(cli, "new", db).items()
    assert thread == "unpriced" and "raised KeyError for 'price'" in why
    assert stuck(cli, "old", db).keys() == stuck(cli, "renamed", db).keys() == {"newer"}
    found = stuck(cli, "lost", db)
    assert found.keys() == {"paused", "unpriced", "newer"}
    assert "node 'review'" in found["paused"] and "saved by version 2" in found["newer"]
    out = cli(f"check graphs.py:new --db '{db}'").out
    assert f"thread 'unpriced':\n  {why}\n" in out
    assert out.endswith(
        "Checked 4 stored threads of 'shop': 1 could not be continued.\n"
        "Not checked: 1 thread of 'graph'.\n"
    )
    assert contents(db) == before


def test_it_looks_into_open_subgraphs_and_passes_over_finished_ones(cli, db):
    with open_saver(db) as saver:
        for thread in ("open", "left"):
            nested(saver).invoke({}, {"thread_id": thread})
        nested(saver).update_state({"thread_id": "left"}, None, as_node="child")
    [(thread, why)] = stuck(cli, "lost_inside", db).items()
    assert thread == "open" and why.startswith("In subgraph 'child': ") and "node 'ask'" in why


def test_it_finds_a_subgraphs_state_that_a_rename_would_strand(cli, db):
    config = {"thread_id": "t"}
    with open_saver(db) as saver:
        for given in {}, Command(resume=1):
            nested(saver, keeps_state=True).invoke(given, config)
        assert "renamed={'child': ...}" in stuck(cli, "lost_child", db)["t"]
        assert stuck(cli, "renamed_child", db) == {}
        nested(saver, "other", "ask", True, renamed={"child": "other"}).invoke({}, config)
        assert stuck(cli, "kept", db) == {}


@pytest.mark.parametrize("stores", [format_1, format_2], ids=["format 1", "format 2"])
def test_it_reads_an_older_store_and_does_not_upgrade_it(cli, kind, contents, request, stores):
    db = copy_of(stores, kind, request)
    before = contents(db)
    assert stuck(cli, "orders", db) == {}
    assert stuck(cli, "bare_orders", db).keys() == {"paused", "at a breakpoint \0"}
    assert contents(db) == before


def test_it_creates_no_store(cli, db, contents):
    before = contents(db)
    assert "Check" in cli(f"check graphs.py:new --db '{db}'").complaint
    assert contents(db) == before


@pytest.mark.parametrize("kind", ["sqlite"], indirect=True)
def test_a_damaged_thread_is_listed_and_a_damaged_file_is_refused(cli, db):
    with open_saver(db) as saver:
        first(saver).invoke({"price": 2.5}, {"thread_id": "t"})
    with closing(sqlite3.connect(db)) as raw, raw:
        raw.execute("UPDATE bsp_checkpoints SET data = substr(data, 1, 9)")
    assert "damaged" in stuck(cli, "new", db)["t"]
    Path(db).write_text("no database " * 100)
    assert "SQLite cannot read" in cli(f"check graphs.py:new --db '{db}'").complaint
