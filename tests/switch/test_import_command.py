"""`bsp-async import-threads`."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib import import_module

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import bsp_async
from bsp_async import checkpoint
from bsp_async._cli import main
from bsp_async.compat._savers import ours_for

from .kit import Log, switched_on
from .test_import import adding, approval, chain, logs
from .test_savers import on

HERE = "tests.switch.test_import_command"


def old():
    return approval(None)


def new(saver=None):
    builder = bsp_async.StateGraph(Log).add_node("a", logs("a")).add_node("b", logs("b"))
    builder.add_node("ask", lambda state: {"log": [bsp_async.interrupt("ok?")]})
    return (
        builder.add_edge("__start__", "a").add_edge("a", "ask").add_edge("ask", "b").compile(saver)
    )


@pytest.fixture
def command(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as ended:
            sys.exit(main(["import-threads", *map(str, words)]))
        return ended.value.code, *capsys.readouterr()

    return run


def fill(saver):
    """The id of the pause of the thread "paused"."""
    for given in ({}, Command(resume="yes")):
        approval(saver).invoke(given, on("done"))
    chain(saver, options={"interrupt_before": ["gone"]}, a=logs("a"), gone=logs("")).invoke(
        {}, on("renamed")
    )
    adding(saver).invoke(1, on("foreign"))
    adding(saver).invoke(5, on("foreign and paused"))
    return approval(saver).invoke({}, on("paused", user="ann"))["__interrupt__"][0].id


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_threads_move_to_our_own_api(kind, command, tmp_path, request):
    source = request.getfixturevalue("postgres_dsn") if kind == "postgres" else tmp_path / "old.db"
    with (PostgresSaver if kind == "postgres" else SqliteSaver).from_conn_string(source) as saver:
        saver.setup()
        question = fill(saver)
    db = tmp_path / "new.db"
    words = f"{HERE}:old", "--from-db", source, "--into", f"{HERE}:new", "--db", db
    for more, told in (["--dry-run"], "to import"), ([], "imported"), ([], "already imported"):
        code, out, err = command(*words, "--owner-key", "user", *more)
        assert (code, out) == (0, "")
        assert f"2 {told}" in err and "3 of other graphs" in err
    code, out, err = command(*words, "--thread", "renamed")
    assert (code, out.partition(":")[0]) == (1, "renamed") and "1 refused" in err
    with checkpoint.SqliteSaver(db) as ours:
        threads = [(t.thread_id, t.status, t.owner) for t in ours.list_threads()]
        assert threads == [("done", "done", None), ("paused", "interrupted", "ann")]
        result = new(ours).invoke(bsp_async.Command(resume={question: "fine"}), on("paused"))
        assert result == {"log": ["a", "fine", "b"]}
        assert command(*words, "--thread", "paused")[0] == 0
        assert not new(ours).get_state(on("paused")).next
        assert command(*words, "--thread", "paused", "--replace")[0] == 0
        assert new(ours).get_state(on("paused")).next == ("ask",)
        assert ours.list_threads()[1].owner == "ann"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("old --replace", "Name it with --thread"),
        ("old --db x", "use --from-db"),
        (f"old --into {HERE}:new", "--from-db threads.db"),
        (f"old --into {HERE}:new --from-db missing.db", "There is no file"),
        (f"new --into {HERE}:new", "Name the LangGraph graph"),
    ],
)
def test_a_mistake_is_named(words, advice, command):
    code, _, err = command(*f"{HERE}:{words}".split())
    assert code == 2 and advice in err


def test_a_subgraph_in_a_tool_of_our_own_toolnode_is_refused(command, tmp_path, monkeypatch):
    (tmp_path / "with_tools.py").write_text(
        "import bsp_async, bsp_async.prebuilt\n"
        "from tests.switch.test_import import asks, chain\n"
        "old = chain(tools=chain(ask=asks('ok?')))\n"
        "def tool(n: int):\n    'Does nothing.'\n"
        "new = bsp_async.StateGraph(bsp_async.MessagesState)\n"
        "new.add_node('tools', bsp_async.prebuilt.ToolNode([tool]))\n"
        "new.add_edge('__start__', 'tools')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with SqliteSaver.from_conn_string("old.db") as saver:
        import_module("with_tools").old.copy({"checkpointer": saver}).invoke({}, on("t"))
    words = "with_tools:old --from-db old.db --into with_tools:new --db new.db"
    code, out, _ = command(*words.split())
    assert code == 1 and "only the switch can find" in out


APP = """
import os
from langgraph.graph import START, StateGraph
from typing import TypedDict
from bsp_async.checkpoint import SqliteSaver

graph = StateGraph(TypedDict("State", {"log": list})).add_node("a", print).add_node("ask", print)
graph.add_edge(START, "a")
SqliteSaver.write = lambda *args: os._exit(9)
"""


def test_an_import_that_was_killed_is_done_again(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        approval(saver).invoke({}, on("a"))
    words = [sys.executable, "-m", "bsp_async", "import-threads", "app.py:graph"]
    killed = subprocess.run([*words, "--from-db", "old.db"], cwd=tmp_path)
    assert killed.returncode == 9
    connection = sqlite3.connect(tmp_path / "old.db", check_same_thread=False)
    with switched_on(), closing(connection), ours_for(saver := SqliteSaver(connection)):
        assert approval(saver).invoke(Command(resume="yes"), on("a")) == {"log": ["a", "yes", "b"]}
