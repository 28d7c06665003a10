"""`Runner`, observers and the command line, on graphs that LangGraph's builder made."""

import asyncio
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from bsp_async import Runner
from bsp_async.tracing import OpenTelemetryObserver, Timeline
from tests.cli.conftest import cli, project  # noqa: F401
from tests.switch.kit import Log, T, said, scripted
from tests.tracing.test_otel import paths


@tool
def pay(amount: int) -> str:
    """Pay."""
    return f"paid {amount}"


def paying_agent(**options):
    return create_agent(scripted([("pay", {"amount": 9})], "Done"), [pay], name="payer", **options)


def held_chain(saver):
    """Its node "a" waits for `release`."""
    entered, release, calls = asyncio.Event(), asyncio.Event(), []

    async def a(state):
        calls.append("a")
        entered.set()
        await release.wait()
        return {"log": ["a"]}

    builder = StateGraph(Log).add_sequence([a, ("b", lambda state: {"log": ["b"]})])
    return builder.add_edge(START, "a").compile(saver), entered, release, calls


async def test_a_runner_takes_langgraphs_command(switch):
    approval = HumanInTheLoopMiddleware({"pay": True})
    agent = paying_agent(middleware=[approval], checkpointer=InMemorySaver())
    async with Runner() as runner:
        assert await runner.start(agent, {"messages": "Pay"}, T).wait() == "interrupted"
        run = runner.start(agent, Command(resume={"decisions": [{"type": "approve"}]}), T)
        assert said(await run.result())[-2:] == [("tool", "paid 9"), ("ai", "Done")]
        assert [next(iter(event.data)) async for event in run.events()][1:3] == ["tools", "model"]


async def test_a_run_that_a_shutdown_stopped_at_its_barrier_is_recovered(switch):
    graph, entered, release, calls = held_chain(InMemorySaver())
    async with Runner() as runner:
        run = runner.start(graph, {}, T)
        await entered.wait()
        asyncio.get_running_loop().call_soon(release.set)
    assert (run.status, (await graph.aget_state(T)).next) == ("stopped", ("b",))
    async with Runner() as runner:
        [run] = await runner.recover(graph)
        assert (await run.result(), calls) == ({"log": ["a", "b"]}, ["a"])


async def test_a_cancelled_run_is_not_recovered(switch):
    graph, entered, _, _ = held_chain(InMemorySaver())
    async with Runner() as runner:
        run = runner.start(graph, {}, T)
        await entered.wait()
        assert run.cancel() and await run.wait() == "cancelled"
        assert await runner.recover(graph) == []


async def test_a_step_timeout_fails_the_thread_so_that_nobody_recovers_it(switch):
    graph, *_ = held_chain(InMemorySaver())
    graph.step_timeout = 0.01
    async with Runner(shutdown_timeout=0) as runner, asyncio.timeout(10):
        run = runner.start(graph, {}, T)
        with pytest.raises(TimeoutError, match="took over"):
            await run.result()
        assert (run.status, await runner.recover(graph)) == ("failed", [])


async def test_a_graph_that_was_compiled_without_the_switch_is_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"compat\.install\(\) before"):
        Runner().start(held_chain(None)[0], {})


def test_observers_see_an_agent_inside_a_graph(switch):
    exporter, tracers, timeline = InMemorySpanExporter(), TracerProvider(), Timeline()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    agent = paying_agent()
    builder = StateGraph(agent.builder.state_schema).add_node("desk", agent)
    graph = builder.add_edge(START, "desk").compile(name="shop")
    observers = [timeline, OpenTelemetryObserver(tracer_provider=tracers)]
    graph.invoke({"messages": "Pay"}, observers=observers)
    inner = "run shop > step > node desk > run payer > step > node"
    assert {f"{inner} model", f"{inner} tools"} <= paths(exporter.get_finished_spans())
    assert "paid 9" in timeline.to_html()


APP = """
import operator, sqlite3
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

@dataclass
class Offer:
    salary: int

class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    offer: Any

def draft(state) -> State:
    return {"offer": Offer(5)}

def ask(state):
    return {"log": [interrupt("Hire?"), state["offer"].salary]}

def decide(state):
    return "yes"

builder = StateGraph(State).add_node(draft).add_node(ask).add_edge(START, "draft")
builder.add_conditional_edges("draft", decide, {"yes": "ask", "no": END})
graph = builder.compile()

def saving():
    return builder.compile(SqliteSaver(sqlite3.connect("theirs.db")))

def faulty():
    faulty = StateGraph(State).add_node(draft).add_node("again", draft).add_node(ask)
    for edge in (START, "draft"), (START, "again"), (START, "ask"), ("draft", "ask"):
        faulty.add_edge(*edge)
    return faulty
"""


@pytest.fixture
def app(project, cli):  # noqa: F811
    (project / "app.py").write_text(APP)
    return cli


@pytest.mark.parametrize("target", ["app.py", "app.py:graph", "app.py:builder"])
def test_without_the_switch_the_command_line_says_how_to_turn_it_on(app, target):
    assert "`python -m bsp_async.compat -m bsp_async` in place" in app(f"run {target}").complaint


def test_the_command_that_a_pause_prints_continues_it(app, switch):
    paused = app("run app.py --db t.db --thread t")
    assert paused.code == 3
    _, *command = paused.err.partition("To continue: ")[2].replace("ANSWER", "yes --json").split()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert paused._replace(out=done.stdout).json == {"log": ["yes", 5], "offer": {"salary": 5}}
    assert "offer = {'salary': 5}" in app("history --db t.db --thread t").out


def test_db_finds_the_threads_beside_langgraphs_file(app, switch):
    assert app("run app.py:saving --thread t").code == 3
    for where in ("app.py:saving", "--db theirs.db", "--db theirs.db.bsp"):
        assert [thread["status"] for thread in app(f"threads {where} --json").json] == [
            "interrupted"
        ]
        assert "Hire?" in app(f"history {where} --thread t").out
        assert "is interrupted" in app(f"cancel {where} --thread t").err
    assert "Leave --db out" in app("run app.py --db theirs.db").complaint
    assert "start the threads in it empty" in app("run app.py:saving --db other.db").complaint


def test_draw_and_check_show_the_declared_routes_and_find_mistakes(app, switch):
    drawn = app("draw app.py").out
    assert '-.->|"yes"|' in drawn and "any" not in drawn
    assert app("check app.py:builder --json").json == {
        "supersteps": [
            {"certain": ["draft"], "possible": []},
            {"certain": [], "possible": ["ask"]},
        ],
        "findings": [],
    }
    found = app("check app.py:faulty --json").json["findings"]
    assert [finding["kind"] for finding in found] == ["uneven join", "missing reducer"]
