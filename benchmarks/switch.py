"""What the switch saves an unchanged LangGraph program, with default settings on both sides.

The switch cannot be turned off, so each side has a process of its own. They take turns.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import workloads
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    Comparison,
    Timing,
    check_equal,
    compare,
    format_seconds,
    langgraph_engine,
    print_comparisons,
    print_table,
    run,
    verdict,
)
from bsp_async.compat import install

Call = Callable[[], Awaitable[Any]]

ALONE = "langchain-core alone"
QUESTION = "What is 2 + 3?"
MOST_SHARE = 0.33


class InstantModel(BaseChatModel):
    """Calls the tool, and then repeats its answer. A real client would add to both sides."""

    @property
    def _llm_type(self) -> str:
        return "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if messages[-1].type == "tool":
            reply = AIMessage(f"It is {messages[-1].text}.")
        else:
            reply = AIMessage("", tool_calls=[{"name": "add", "args": {"a": 2, "b": 3}, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@asynccontextmanager
async def agent_turn(saver_kind: str | None) -> AsyncIterator[Call]:
    """The first turn of a new conversation: a tool call, the tool, and the reply."""
    async with AsyncExitStack() as stack:
        saver = InMemorySaver() if saver_kind == "memory" else None
        if saver_kind == "sqlite":
            file = str(Path(stack.enter_context(TemporaryDirectory()), "threads.db"))
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(file))
        agent, threads = create_agent(InstantModel(), [add], checkpointer=saver), count()

        async def turn() -> Any:
            config = {"configurable": {"thread_id": str(next(threads))}}
            result = await agent.ainvoke({"messages": [("user", QUESTION)]}, config)
            return [(message.type, message.content) for message in result["messages"]]

        yield turn


@asynccontextmanager
async def turn_by_hand() -> AsyncIterator[Call]:
    """The same calls of the model and the tool, which no engine can spare."""
    model = InstantModel().bind_tools([add])

    async def turn() -> Any:
        messages = [HumanMessage(QUESTION)]
        messages.append(reply := await model.ainvoke(messages))
        messages.append(await add.ainvoke(reply.tool_calls[0]))
        messages.append(await model.ainvoke(messages))
        return [(message.type, message.content) for message in messages]

    yield turn


@asynccontextmanager
async def chain() -> AsyncIterator[Call]:
    yield workloads.chain(langgraph_engine()).ainvoke


TURNS = {
    "create_agent turn, no saver": partial(agent_turn, None),
    "create_agent turn, InMemorySaver": partial(agent_turn, "memory"),
    "create_agent turn, AsyncSqliteSaver": partial(agent_turn, "sqlite"),
}
WORKLOADS = {**TURNS, "chain of 100": chain}


def measure(workload: Callable[[], Any], seconds: float) -> tuple[Any, Timing]:
    """In one side's process."""

    async def timed() -> tuple[Any, Timing]:
        async with workload() as call:
            return await call(), (await compare({"": call}, seconds))[""]

    return run(timed())


def main(quick: bool) -> None:
    rounds, seconds = (1, 0.1) if quick else (16, 0.25)
    new_process = partial(ProcessPoolExecutor, 1, get_context("spawn"))
    comparisons = []
    with new_process(install) as switched, new_process() as plain:
        for title, workload in WORKLOADS.items():
            sides = {OURS: (switched, workload), LANGGRAPH: (plain, workload)}
            if title in TURNS:
                sides[ALONE] = plain, turn_by_hand
            timings, results = {name: Timing() for name in sides}, {}
            for _ in range(rounds):
                for name, (side, work) in sides.items():
                    results[name], timing = side.submit(measure, work, seconds).result()
                    timings[name].latencies += timing.latencies
                    timings[name].cpu += timing.cpu
                check_equal(results)
            comparisons.append(Comparison(title, timings))
    print_comparisons(comparisons)
    _print_shares([one for one in comparisons if ALONE in one.timings])


def _print_shares(comparisons: list[Comparison]) -> None:
    rows = []
    for title, timings, _ in comparisons:
        alone = timings[ALONE].cpu_per_run
        ours, theirs = (timings[name].cpu_per_run - alone for name in (OURS, LANGGRAPH))
        judged = [f"at most {MOST_SHARE:.0%}", verdict(ours <= MOST_SHARE * theirs)]
        costs = map(format_seconds, (alone, ours, theirs))
        rows.append([title, *costs, f"{ours / theirs:.0%}", *judged])
    print_table(
        ["Workload", ALONE, f"{OURS} adds", f"{LANGGRAPH} adds", "Share", "Target", "Result"],
        rows,
        "CPU per turn. Alone, the same model and tool are called by hand and nothing is saved. "
        "The share is what we add to that, over what LangGraph adds.",
    )
