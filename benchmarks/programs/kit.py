"""What the programs share: a scripted model, tools that count their effects, and the transcript.

A scenario is a coroutine that takes a `Session`, and is run once in each of `WAYS`. In a sync way
there is no event loop, since the session then awaits nothing. Random ids are masked. Where tasks
run side by side, the order of a stream is chance, so such a scenario's chunks are sorted.
"""

import asyncio
import json
import re
import sys
from collections import Counter
from dataclasses import fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel

WAYS = {
    "invoke": "memory",
    "stream": "sqlite",
    "ainvoke": "sqlite",
    "astream": "memory",
    "astream_events": "sqlite",
}
ASYNC_WAYS = [way for way in WAYS if way.startswith("a")]
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "Not today."}

_CHANCE = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ][\d:.]+(\+00:00|Z| UTC)?"
)
_scenarios, _models = {}, []
effects = Counter()


def plain(value):
    """As JSON, with the names of classes."""
    if isinstance(value, BaseMessage):
        shown = {key: part for key, part in value if part and key != "type"}
        return {type(value).__name__: plain(shown)}
    if isinstance(value, BaseModel):
        return {type(value).__name__: plain(dict(value))}
    if is_dataclass(value) and not isinstance(value, type):
        return {
            type(value).__name__: {f.name: plain(getattr(value, f.name)) for f in fields(value)}
        }
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, set):
        return sorted(value)
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"


def line(value):
    return _CHANCE.sub("*", json.dumps(plain(value), sort_keys=True))


class Model(BaseChatModel):
    """A reply is a text, a list of (tool, arguments), a message, or an error to raise."""

    replies: list
    label: str
    used: int = 0

    @property
    def _llm_type(self):
        return "scripted"

    def _get_ls_params(self, stop=None, **options):
        return {"ls_provider": self.label, "ls_model_type": "chat"}

    def bind_tools(self, tools, *, parallel_tool_calls=None, **options):
        return self.bind(tools=[convert_to_openai_tool(one) for one in tools])

    def _reply(self, messages, tools=(), **options):
        names = sorted(one.get("function", one).get("name", "") for one in tools)
        seen = [(m.type, m.text[-200:]) for m in messages]
        effects[f"{self.label} {self.used} saw {line([seen, names])}"] += 1
        reply = self.replies[self.used]
        self.used += 1
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, list):
            prefix = f"{self.label}{self.used}"
            calls = [
                {"id": f"{prefix}-{n}", "name": t, "args": a} for n, (t, a) in enumerate(reply)
            ]
            return AIMessage("", tool_calls=calls)
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, **options))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._reply(messages, **options)
        words = re.findall(r"\S+\s*", reply.text) or [reply.content]
        for word in words:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for place, call in enumerate(reply.tool_calls):
            start = {"name": call["name"], "id": call["id"], "args": ""}
            for part in (start, {"args": json.dumps(call["args"])}):
                chunk = AIMessageChunk("", tool_call_chunks=[{**part, "index": place}])
                yield ChatGenerationChunk(message=chunk)


def model(*replies, label="model"):
    _models.append(Model(replies=list(replies), label=label))
    return _models[-1]


@tool
def weather(city: str) -> str:
    """Look up the weather in a city."""
    effects[f"weather {city}"] += 1
    get_stream_writer()({"looking at": city})
    return f"Sunny in {city}."


@tool
def pay(amount: int) -> str:
    """Pay an amount of money."""
    effects[f"pay {amount}"] += 1
    return f"Paid {amount}."


def look(city="Oslo"):
    return "weather", {"city": city}


def paying(amount):
    return "pay", {"amount": amount}


def edit(amount):
    return {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": amount}}}


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


class Session:
    def __init__(self, way, saver, folder, is_parallel):
        self.way, self.saver, self.folder, self._is_parallel = way, saver, folder, is_parallel
        self.store = InMemoryStore()
        self.modes = ["messages", "updates", "values", "custom"]

    def show(self, label, *values):
        lines = [line(value).replace(str(self.folder), "FOLDER") for value in values]
        for one in sorted(lines) if self._is_parallel else lines:
            print(label, one)

    async def call(self, target, method, *args, **options):
        """The method or its async twin, as this way has it. What it yields becomes a list."""
        if self.way not in ASYNC_WAYS:
            result = getattr(target, method)(*args, **options)
            return list(result) if hasattr(result, "__next__") else result
        result = getattr(target, f"a{method}")(*args, **options)
        return [one async for one in result] if hasattr(result, "__anext__") else await result

    async def run(self, graph, given, *, thread="t", at=None, raises=(), **options):
        """Shows a turn, its effects, and the thread's state, which it returns."""
        if isinstance(given, str):
            given = {"messages": [{"role": "user", "content": given}]}
        try:
            await self._turn(graph, given, at or _config(thread), options)
        except raises as error:
            self.show("raised", [type(error).__name__, str(error)])
        else:
            assert not raises, f"the turn did not raise {raises}"
        return await self.show_thread(graph, thread)

    async def show_thread(self, graph, thread="t"):
        self.show("effect", *sorted(effects.items()))
        effects.clear()
        if not graph.checkpointer:
            return None
        state = await self.call(graph, "get_state", _config(thread), subgraphs=True)
        self._show_state("state", state)
        return state

    async def _turn(self, graph, given, config, options):
        if self.way.endswith("invoke"):
            result = await self.call(graph, "invoke", given, config, **options)
            self.show("interrupt", *result.pop("__interrupt__", ()))
            self.show("result", result)
        elif self.way.endswith("stream"):
            options = {"stream_mode": self.modes, "subgraphs": True, **options}
            chunks = await self.call(graph, "stream", given, config, **options)
            self.show("chunk", *(_chunk(*chunk) for chunk in chunks))
        else:
            events = await self.call(graph, "stream_events", given, config, **options)
            self.show("event", *map(_event, events))

    def _show_state(self, label, state):
        self.show(label, [state.values, state.next, _metadata(state), state.interrupts])
        for task in state.tasks:
            self.show(f"{label} task", [task.name, task.interrupts, task.result, bool(task.error)])
            # LangGraph cannot show the state of a graph that a tool calls. The switch can.
            if isinstance(task.state, tuple) and task.name != "tools":
                self._show_state(f"{label} {task.name}", task.state)

    async def history(self, graph, thread="t"):
        states = await self.call(graph, "get_state_history", _config(thread))
        self.show("history", *([_metadata(one), one.next, one.values] for one in states))
        return states


def _config(thread):
    return {"configurable": {"thread_id": thread, "user": "ada"}}


def _metadata(state):
    """Without LangGraph's notes on how it stores a field."""
    return {k: v for k, v in state.metadata.items() if k != "counters_since_delta_snapshot"}


def _place(metadata):
    keys = ("langgraph_node", "langgraph_step", "langgraph_checkpoint_ns", "lc_agent_name")
    return [metadata.get(key) for key in keys]


def _chunk(namespace, mode, data):
    return [namespace, mode, [data[0], _place(data[1])] if mode == "messages" else data]


def _event(event):
    data = {key: value for key, value in event["data"].items() if key != "input"}
    return [
        event["event"],
        event["name"],
        len(event["parent_ids"]),
        _place(event["metadata"]),
        data,
    ]


def scenario(function=None, *, parallel=False, ways=WAYS):
    if function is None:
        return lambda function: scenario(function, parallel=parallel, ways=ways)
    _scenarios[function.__name__] = function, parallel, ways
    return function


async def _play(function, way, folder, is_parallel):
    file = str(folder / "threads.db")
    if WAYS[way] == "memory":
        await function(Session(way, InMemorySaver(), folder, is_parallel))
    elif way in ASYNC_WAYS:
        async with AsyncSqliteSaver.from_conn_string(file) as saver:
            await function(Session(way, saver, folder, is_parallel))
    else:
        with SqliteSaver.from_conn_string(file) as saver:
            await function(Session(way, saver, folder, is_parallel))
    while _models:  # or a scenario that went astray on both engines would match
        one = _models.pop()
        assert one.used == len(one.replies), f"{one.label} gave only {one.used} of its replies"


def main():
    """Plays the scenarios named on the command line, or else all."""
    if unknown := set(sys.argv[1:]) - _scenarios.keys():
        sys.exit(f"There is no scenario {unknown.pop()!r}. Choose from {', '.join(_scenarios)}.")
    graph = StateGraph(MessagesState).add_node("idle", lambda _: None).add_edge(START, "idle")
    print("engine", type(graph.compile()).__module__.partition(".")[0])
    for name in sys.argv[1:] or _scenarios:
        function, is_parallel, ways = _scenarios[name]
        for way in ways:
            print("==", name, way, WAYS[way])
            with TemporaryDirectory() as folder:
                play = _play(function, way, Path(folder).resolve(), is_parallel)
                if way in ASYNC_WAYS:
                    asyncio.run(play)
                else:
                    assert not list(play.__await__()), "a sync scenario waited for an event loop"
