"""Builds a shape on one engine.

Whatever a node or a router does follows from what it sees, and each patch carries a digest of
that. So a node that sees anything else on one engine changes all that comes after it.
"""

import asyncio
import json
import operator
from hashlib import blake2b
from random import Random
from typing import Annotated, TypedDict

from benchmarks.differential.engines import SWITCHED
from benchmarks.differential.shapes import END, START, Choice, Node, Shape

_LONG_ENOUGH = (14, 4, 3)  # by depth: the log's length from which nothing loops or sends


class BrokenError(Exception):
    pass


class FlakyError(Exception):
    pass


def union(old: list, new: list) -> list:
    """For the field that subgraphs share: it hides that LangGraph hands back what it gave them."""
    return list(dict.fromkeys([*old, *new]))


def _schema(depth: int) -> type:
    fields = {
        "marks": Annotated[list, union],
        f"log{depth}": Annotated[list, operator.add],
        f"sum{depth}": Annotated[int, operator.add],
        f"map{depth}": Annotated[dict, operator.or_],
        f"last{depth}": str,
    }
    return TypedDict(f"State{depth}", fields, total=False)


_SCHEMAS = [_schema(depth) for depth in range(3)]


def _view(state: dict, depth: int) -> dict:
    """[Subgraph patch]* LangGraph merges the parent's marks into those that a subgraph has kept."""
    if not depth or SWITCHED.get():
        return state
    return {**state, "marks": sorted(state.get("marks", ()))}


def digest(*parts: object) -> str:
    return blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=4).hexdigest()


class Program:
    def __init__(self, engine, shape: Shape, seed: int, *, is_saved: bool) -> None:
        self.engine = engine
        self.is_saved = is_saved
        self.is_broken = True  # until the script repairs it
        self.calls: list[str] = []
        self.graph = self._build(shape, str(seed), engine.InMemorySaver() if is_saved else None)

    def _build(self, shape: Shape, salt: str, saver=None):
        builder = self.engine.StateGraph(_SCHEMAS[shape.depth])
        for node in shape.nodes.values():
            action = self._action(node, shape.depth, f"{salt}/{node.name}")
            builder.add_node(node.name, action, **self._options(node, shape.depth))
            for place, choice in enumerate(node.routers):
                self._route(builder, node.name, choice, shape.depth, f"{salt}/{node.name}/{place}")
        for source, target in shape.edges:
            builder.add_edge(source if isinstance(source, str) else list(source), target)
        if shape.entry_router:
            self._route(builder, START, shape.entry_router, shape.depth, salt)
        if shape.hands_over:
            builder.add_node("exit", self._hand_over(salt, shape.depth), defer=True).add_edge(
                START, "exit"
            )
        return builder.compile(saver, **self.engine.by_name)

    def _options(self, node: Node, depth: int) -> dict:
        async def handler(state):
            return self.engine.Command(update={f"log{depth}": ["handled"], "marks": []}, goto=END)

        options = {"defer": "defer" in node.habits}
        if "flaky" in node.habits:
            options["retry_policy"] = self.engine.RetryPolicy(jitter=False, retry_on=FlakyError)
        if "handled" in node.habits:
            options["error_handler"] = handler
        return options

    def _action(self, node: Node, depth: int, salt: str):
        if node.child is None:
            return self._function(node, depth, salt)
        child = self._build(node.child, salt, node.child.is_lasting or None)

        async def call(state):
            result = await child.ainvoke({"marks": [digest(salt, _view(state, depth))]})
            return {f"log{depth}": [f"{node.name}:{digest(result)}"], "marks": []}

        return call if node.is_called else child

    def _hand_over(self, salt: str, depth: int):
        async def hand_over(state):
            seen = digest(salt, _view(state, depth))
            await asyncio.sleep(Random(seen).random())
            # With all the marks, since LangGraph drops the child's earlier writes.
            update = {"marks": [*state["marks"], seen]}
            return self.engine.Command(graph=self.engine.Command.PARENT, update=update)

        return hand_over

    def _function(self, node: Node, depth: int, salt: str):
        engine, habits = self.engine, node.habits

        async def function(state, runtime, config):
            seen = digest(salt, _view(state, depth))
            rng = Random(seen)
            path = config["metadata"]["langgraph_path"]  # or equal Sends would end in a tie
            await asyncio.sleep(rng.random() + Random(digest(path)).random() / 100)
            self.calls.append(f"{node.name}:{seen}")
            if "streams" in habits:
                runtime.stream_writer({"depth": depth, "seen": seen})
            if "flaky" in habits and runtime.execution_info.node_attempt == 1:
                raise FlakyError(seen)
            is_unlucky = rng.random() < 0.6
            if is_unlucky and ("handled" in habits or ("fails" in habits and self.is_broken)):
                raise BrokenError(seen)
            count = 2 if "asks_twice" in habits else "asks" in habits and rng.random() < 0.7
            count *= self.is_saved or SWITCHED.get()  # [Pause with no saver]*
            answers = [engine.interrupt(f"{seen}?{place}") for place in range(count)]
            patch = self._patch(node, depth, digest(seen, answers), rng)
            if node.goto is None:
                return patch
            targets = self._pick(node.goto, state, depth, rng, seen)
            return engine.Command(update=patch, goto=targets)

        return function

    def _patch(self, node: Node, depth: int, seen: str, rng: Random) -> dict | None:
        if "silent" in node.habits:
            return rng.choice([None, {}])
        patch = {f"log{depth}": [f"{node.name}:{seen}"]}
        if depth or rng.random() < 0.3:
            patch["marks"] = [seen]
        if rng.random() < 0.4:
            patch[f"sum{depth}"] = rng.randint(-3, 9)
        if rng.random() < 0.3:
            patch[f"map{depth}"] = {rng.choice("xyz"): seen}
        if "plain" in node.habits and rng.random() < 0.7:
            patch[f"last{depth}"] = seen
        if "overwrites" in node.habits and rng.random() < 0.7:
            patch[f"sum{depth}"] = self.engine.Overwrite(rng.randint(100, 200))
        return patch

    def _pick(self, choice: Choice, state: dict, depth: int, rng: Random, seen: str) -> list:
        log = state.get(f"log{depth}", [])
        is_early = len(log) < _LONG_ENOUGH[depth]
        names = choice.ahead + choice.back * is_early
        picked = rng.sample(names, rng.randint(0, min(2, len(names))))
        for place in range(rng.randint(0, 3) if choice.sends and is_early else 0):
            own = [f"{seen}.{place}"]
            payload = {"marks": [], f"log{depth}": own * (len(log) or 1), f"log{depth + 1}": own}
            send = self.engine.Send(rng.choice(choice.sends), payload)
            picked.insert(rng.randint(0, len(picked)), send)
        return picked

    def _route(self, builder, source: str, choice: Choice, depth: int, salt: str) -> None:
        async def router(given):
            # [What a router sees] In LangGraph, fields from across a subgraph's border too.
            state = {k: v for k, v in given.items() if k in _SCHEMAS[depth].__annotations__}
            seen = digest(salt, _view(state, depth))
            picked = self._pick(choice, state, depth, Random(seen), seen)
            if choice.is_mapped:
                picked = [f"to {item}" if isinstance(item, str) else item for item in picked]
            return picked[0] if len(picked) == 1 else picked

        router.__name__ = f"router_{digest(salt)}"
        paths = {f"to {name}": name for name in choice.ahead + choice.back}
        builder.add_conditional_edges(source, router, paths if choice.is_mapped else None)
