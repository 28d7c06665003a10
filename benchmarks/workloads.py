"""The graphs that the suites time. Each function builds the same graph on either engine.

Nodes do no work beyond a small patch, so that the engine is what is timed.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypedDict

from benchmarks.harness import Engine


class Workload(NamedTuple):
    graph: Any
    input: dict[str, Any]
    steps: int

    @property
    def config(self) -> dict[str, Any]:
        return {"recursion_limit": self.steps + 1}

    def ainvoke(self) -> Any:
        return self.graph.ainvoke(self.input, self.config)

    def invoke(self) -> Any:
        return self.graph.invoke(self.input, self.config)


class Counter(TypedDict):
    count: int


class Log(TypedDict):
    count: int
    log: Annotated[list[int], operator.add]


class Item(TypedDict):
    item: int


class ItemLog(TypedDict):
    item: int
    log: Annotated[list[int], operator.add]


class LogOnly(TypedDict):
    log: Annotated[list[int], operator.add]


class Scratchpad(TypedDict):
    goal: str
    steps: Annotated[list[dict[str, Any]], operator.add]
    notes: dict[str, Any]


async def increment(state):
    return {"count": state["count"] + 1}


def increment_sync(state):
    return {"count": state["count"] + 1}


def chain_builder(engine: Engine, length: int, node: Callable = increment, state: type = Counter):
    builder = engine.StateGraph(state)
    previous = engine.START
    for index in range(length):
        name = f"node_{index}"
        builder.add_node(name, node)
        builder.add_edge(previous, name)
        previous = name
    return builder.add_edge(previous, engine.END)


def chain(engine: Engine, length: int = 100, node: Callable = increment) -> Workload:
    return Workload(chain_builder(engine, length, node).compile(), {"count": 0}, length)


def pydantic_chain(engine: Engine, length: int = 100) -> Workload:
    from pydantic import create_model

    kinds = [(int, 1), (str, "text"), (float, 0.5), (bool, True)]
    kinds += [(list[str], ["a", "b", "c"]), (dict[str, int], {"a": 1, "b": 2})]
    fields = {"count": (int, 0)} | {f"field_{i}": kinds[i % len(kinds)] for i in range(24)}
    model = create_model("Wide", **{name: (kind, ...) for name, (kind, _) in fields.items()})

    async def increment_attribute(state):
        return {"count": state.count + 1}

    graph = chain_builder(engine, length, increment_attribute, model).compile()
    return Workload(graph, {name: value for name, (_, value) in fields.items()}, length)


def loop(engine: Engine, laps: int, node: Callable, state: type = Counter) -> Workload:
    # Async, because LangGraph would send a plain function to a thread on every lap.
    async def route(state):
        return "step" if state["count"] < laps else engine.END

    builder = engine.StateGraph(state).add_node("step", node).add_edge(engine.START, "step")
    builder.add_conditional_edges("step", route, ["step", engine.END])
    return Workload(builder.compile(), {"count": 0}, laps)


def appending_loop(engine: Engine, laps: int = 100) -> Workload:
    async def append(state):
        return {"count": state["count"] + 1, "log": [state["count"]]}

    return loop(engine, laps, append, Log)


def think_and_act(engine: Engine, laps: int = 25) -> Workload:
    """An agent's loop. Each node appends a dict to a list, and rewrites a dict of notes."""

    async def think(state):
        lap = state["notes"]["lap"]
        query = f"{state['goal']}, part {lap}"
        step = {"kind": "thought", "tool": "search", "args": {"query": query, "limit": 5}}
        return {"steps": [step], "notes": {**state["notes"], "query": query}}

    async def act(state):
        notes, query = state["notes"], state["steps"][-1]["args"]["query"]
        step = {"kind": "result", "text": f"Three pages on {query}", "pages": [1, 2, 3]}
        found = {"lap": notes["lap"] + 1, "found": notes["found"] + len(step["pages"])}
        return {"steps": [step], "notes": {**notes, **found}}

    async def route(state):
        return "think" if state["notes"]["lap"] < laps else engine.END

    builder = engine.StateGraph(Scratchpad).add_node("think", think).add_node("act", act)
    builder.add_edge(engine.START, "think").add_edge("think", "act")
    builder.add_conditional_edges("act", route, ["think", engine.END])
    given = {"goal": "compare two engines", "notes": {"lap": 0, "found": 0, "query": ""}}
    return Workload(builder.compile(), given, 2 * laps)


async def log_item(state):
    return {"log": [state["item"]]}


def sends(engine: Engine, count: int = 1000, worker: Any = log_item) -> Workload:
    async def fan_out(state):
        return [engine.Send("worker", {"item": item}) for item in range(state["count"])]

    builder = engine.StateGraph(Log).add_node("worker", worker).add_edge("worker", engine.END)
    builder.add_conditional_edges(engine.START, fan_out, ["worker"])
    return Workload(builder.compile(), {"count": count}, 3)


def sends_into_subgraph(engine: Engine, count: int = 50) -> Workload:
    async def next_item(state):
        return {"item": state["item"] + 1}

    child = engine.StateGraph(ItemLog, input_schema=Item, output_schema=LogOnly)
    child.add_sequence([("first", next_item), ("second", next_item), ("third", log_item)])
    child.add_edge(engine.START, "first").add_edge("third", engine.END)
    return sends(engine, count, child.compile())


def diamond_builder(engine: Engine, *, sync: bool = False):
    """One node forks into three, which meet in a fifth."""

    def log_sync(state):
        return {"log": [state["count"]]}

    async def log(state):
        return {"log": [state["count"]]}

    builder = engine.StateGraph(Log)
    for name in ("fork", "join"):
        builder.add_node(name, increment_sync if sync else increment)
    for name in ("a", "b", "c"):
        builder.add_node(name, log_sync if sync else log)
        builder.add_edge("fork", name).add_edge(name, "join")
    return builder.add_edge(engine.START, "fork").add_edge("join", engine.END)


def diamond(engine: Engine, *, sync: bool = False) -> Workload:
    return Workload(diamond_builder(engine, sync=sync).compile(), {"count": 0}, 3)
