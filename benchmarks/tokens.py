"""What `stream_mode="messages"` adds to the cost of a chat model's own `astream`."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from statistics import median
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk

from benchmarks.chat.conversation import state_of
from benchmarks.harness import (
    OURS,
    PERCENTILE_NOTE,
    TIMING_HEADERS,
    Engine,
    compare,
    engines,
    print_table,
    run,
    timing_cells,
    verdict,
)

BARE = "the model alone"
FLOOR = "the model, with an idle callback"
TOKENS = 500
MOST_RATIO = 1.2


class ScriptedModel(BaseChatModel):
    """It has no network or parser, so all its cost is langchain-core's."""

    burst: int  # how many tokens arrive in one turn of the event loop

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError("This model only streams.")

    async def _astream(self, *args: Any, **options: Any) -> AsyncIterator[ChatGenerationChunk]:
        for index in range(TOKENS):
            if not index % self.burst:
                await asyncio.sleep(0)
            yield ChatGenerationChunk(message=AIMessageChunk(f"word{index} "))


class IdleHandler(AsyncCallbackHandler):
    """A graph learns of tokens through a callback, so it costs at least what this one does."""

    run_inline = True

    async def on_chat_model_start(self, *args: Any, **details: Any) -> None:
        pass


async def read_model(model: ScriptedModel, config: Any = None) -> list[str]:
    return [token.content async for token in model.astream([HumanMessage("Hello.")], config)]


async def read_graph(graph: Any) -> list[str]:
    chunks = graph.astream({"messages": [HumanMessage("Hello.")]}, stream_mode="messages")
    return [token.content async for token, _ in chunks]


def chatbot(engine: Engine, model: ScriptedModel) -> Any:
    async def reply(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = engine.StateGraph(state_of(engine.name)).add_node("reply", reply)
    return builder.add_edge(engine.START, "reply").compile()


def main(quick: bool) -> None:
    rows = []
    for title, burst in (("all at once", TOKENS), ("one at a time", 1)):
        model = ScriptedModel(burst=burst)
        calls = {BARE: partial(read_model, model)}
        calls[FLOOR] = partial(read_model, model, {"callbacks": [IdleHandler()]})
        calls |= {engine.name: partial(read_graph, chatbot(engine, model)) for engine in engines()}
        timings = run(compare(calls, 0.1 if quick else 12))
        for name, timing in timings.items():
            ratio = median(timing.latencies) / median(timings[BARE].latencies)
            judged = [f"{MOST_RATIO}x", verdict(ratio <= MOST_RATIO)] if name == OURS else ["", ""]
            workload = f"{TOKENS} tokens, {title}" if name == BARE else ""
            rows.append([workload, name, *timing_cells(timing), f"{ratio:.2f}x", *judged])
    print_table(
        ["Workload", "Read through", *TIMING_HEADERS, "Ratio", "Target", "Result"],
        rows,
        "The ratio is the p50 over that of the model's own `astream`. The means depend on whose "
        f"turn each full collection falls in. {PERCENTILE_NOTE}",
    )
