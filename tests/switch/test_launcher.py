"""Turning the switch on for good, which only a process of its own can do."""

import os
import subprocess
import sys
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import pytest
from langgraph.channels import LastValue
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel

import bsp_async
from bsp_async.compat import _checks, install
from tests.switch.kit import Log

GRAPH = """
from langgraph.graph import START, StateGraph
import bsp_async

def engine():
    def node(state):
        return {"is_ours": bool(bsp_async.get_runtime().idempotency_key)}
    return StateGraph(dict).add_node(node).add_edge(START, "node").compile().invoke({})
"""

APP = """
import atexit, multiprocessing, pickle, sys
from sibling import engine

AT_IMPORT = engine()

class Note:
    pass

def work():
    print("child", AT_IMPORT)

if __name__ == "__main__":
    print(sys.argv[1:], AT_IMPORT, flush=True)
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Note()))) is Note))
    sys.exit(7)
"""

MODULE = """
import sys
from .sibling import engine

print(__name__, sys.argv[0] == __file__, sys.argv[1:], engine())
raise KeyError("the program's own")
"""

BY_HAND = """
import gc, sys
before = set(sys.modules)
import bsp_async.compat
print("imported", [name for name in set(sys.modules) - before if name.startswith("lang")])

from langgraph.func import entrypoint
from langgraph.graph import StateGraph
from sibling import engine

theirs = StateGraph.compile
early = entrypoint()(lambda x: x)
try:
    bsp_async.compat.install()
except bsp_async.NotSupportedError as error:
    print("too late" in str(error), StateGraph.compile is theirs)
del early
bsp_async.compat.install()
once, kept = StateGraph.compile, entrypoint()(lambda x: x)
bsp_async.compat.install()
print(StateGraph.compile is once, engine())
"""

GUARDED = """
import asyncio, os
import bsp_async.compat
bsp_async.compat.install()
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint

@entrypoint(InMemorySaver())
async def flow(given):
    return given

os.readlink = None  # as a guard against blocking calls would refuse it
print(asyncio.run(flow.ainvoke("saved", {"configurable": {"thread_id": "t"}})))
"""

COMMANDS = {
    "script": ["-m", "bsp_async.compat", "package/app.py", "-m", "--help"],
    "module": ["-m", "bsp_async.compat", "-m", "package.module", "a b"],
    "by hand": ["package/by_hand.py"],
    "guarded": ["-c", GUARDED],
    "pytest": ["-m", "bsp_async.compat", "-m", "pytest", "-Werror", "-pno:anyio", "-VV"],
    "no file": ["-m", "bsp_async.compat", "absent.py"],
    "nothing": ["-m", "bsp_async.compat", "-m"],
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """By command: the exit code, the lines printed, and the errors. They run side by side."""
    folder = tmp_path_factory.mktemp("launcher")
    (folder / "package").mkdir()
    for name, text in {"sibling": GRAPH, "app": APP, "module": MODULE, "by_hand": BY_HAND}.items():
        (folder / "package" / f"{name}.py").write_text(text)
    env = {**os.environ, "PYTHONPATH": str(Path(bsp_async.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = {
        name: subprocess.Popen([sys.executable, *arguments], cwd=folder, env=env, **pipes)
        for name, arguments in COMMANDS.items()
    }
    try:
        printed = {name: process.communicate(timeout=60) for name, process in processes.items()}
    finally:
        for process in processes.values():
            process.kill()
    return {
        n: (processes[n].returncode, out.splitlines(), err) for n, (out, err) in printed.items()
    }


def test_a_script_runs_as_main_and_its_spawned_child_is_switched(ran):
    lines = ["['-m', '--help'] {'is_ours': True}", "child {'is_ours': True}", "True"]
    assert ran["script"] == (7, lines, "")


def test_a_module_runs_as_main(ran):
    code, lines, errors = ran["module"]
    assert (code, lines) == (1, ["__main__ True ['a b'] {'is_ours': True}"])
    assert errors.endswith('KeyError: "the program\'s own"\n')


def test_install_comes_after_imports_and_twice_but_not_after_a_graph(ran):
    assert ran["by hand"] == (0, ["imported []", "True True", "True {'is_ours': True}"], "")


def test_pytest_starts_where_warnings_are_errors(ran):
    code, _, errors = ran["pytest"]
    assert code == 0, errors


def test_the_first_saved_run_does_not_read_proc_on_the_loop(ran):
    assert ran["guarded"] == (0, ["saved"], "")


@pytest.mark.parametrize(("name", "text"), [("no file", "no file 'absent.py'"), ("nothing", "")])
def test_a_bad_command_line_shows_the_usage(ran, name, text):
    code, lines, errors = ran[name]
    assert (code, lines) == (1, [])
    assert text in errors
    assert "usage:" in errors


@pytest.mark.parametrize("found", ["0.6.11", "1.0.9", "1.4.0a1", "1.30.0", "2.2.0"])
def test_an_untested_version_is_refused(monkeypatch, found):
    monkeypatch.setattr(_checks, "version", lambda name: found)
    with pytest.raises(bsp_async.NotSupportedError, match=f"but {found} is installed"):
        install()


def test_a_missing_langgraph_names_the_extra(monkeypatch):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(_checks, "version", version)
    with pytest.raises(ImportError, match="`compat` extra"):
        install()


async def test_langgraphs_own_loop_never_runs(switch):
    calls = []
    node = NodeBuilder().subscribe_only("a").do(calls.append).write_to("b")
    channels = {"a": LastValue(int), "b": LastValue(int)}
    raw = Pregel(nodes={"n": node}, channels=channels, input_channels="a", output_channels="b")
    holder = StateGraph(Log).add_node("raw", raw).add_edge(START, "raw").compile()
    refused = pytest.raises(bsp_async.NotSupportedError, match="switched off")
    for run in (raw.invoke, holder.invoke, lambda x: raw.batch([x]), lambda x: list(raw.stream(x))):
        with refused:
            run({})
    for run in (raw.ainvoke, holder.ainvoke, lambda x: anext(raw.astream(x))):
        with refused:
            await run({})
    with refused:
        [event async for event in raw.astream_events({}, version="v2")]
    assert not calls
