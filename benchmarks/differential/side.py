"""One engine's copy of a program, and the calls that can be made on it."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from benchmarks.differential.observing import (
    chunks_of,
    error_of,
    history_of,
    id_of,
    in_order,
    plain,
    state_of,
)
from benchmarks.differential.programs import Program
from benchmarks.differential.shapes import Shape
from bsp_async._graph.definition import definition_of

_THREAD = {"configurable": {"thread_id": "t"}}


@dataclass
class Past:
    """A subgraph's checkpoint."""

    shape: Shape
    address: tuple  # a place in the root's history, then a task's path and a step at each level
    entries: list  # at each level


@dataclass
class Call:
    kind: str
    values: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    answers: list[Any] = field(default_factory=list)  # in the order of the questions' text
    is_by_id: bool = True
    goto: Any = ()
    as_node: str | None = None
    at: int | None = None  # a place in the history
    within: Past | None = None  # or a subgraph's checkpoint
    limit: int = 500

    @property
    def is_edit(self) -> bool:
        return self.kind in ("update", "fork", "fork within")


class Side:
    def __init__(self, engine, shape: Shape, seed: int, is_saved: bool, around=nullcontext) -> None:
        self.engine, self.shape, self._around = engine, shape, around
        with around():
            self.program = Program(engine, shape, seed, is_saved=is_saved)
        self.graph = self.program.graph
        self.state, self.history = None, []
        self.pasts: dict[tuple, Past] = {}  # by address
        self.commanded: set[str] = set()  # the checkpoints that an input Command added to

    async def make(self, call: Call) -> dict:
        with self._around():
            return await self._make(call)

    async def _make(self, call: Call) -> dict:
        config = _THREAD if call.at is None else self.history[call.at].config
        if call.within:
            config = self.pasts[call.within.address].entries[-1].config
        config = {**config, "recursion_limit": call.limit}
        seen, chunks, self.program.calls = {}, [], []
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            if call.is_edit:
                config = await self.graph.aupdate_state(config, call.values, call.as_node)
                if call.within:
                    seen["result"] = plain(await self.graph.ainvoke(None, config, **call.options))
            elif "stream_mode" in call.options:
                async for chunk in self.graph.astream(self._input(call), config, **call.options):
                    chunks.append((round(clock() - started, 6), chunk))
            else:
                result = await self.graph.ainvoke(self._input(call), config, **call.options)
                seen["result"] = plain(result)
        except Exception as error:
            seen["error"] = error_of(error)
        seen["calls"] = sorted(self.program.calls)
        chunks = chunks_of(self.shape, chunks, call.options, seen.get("error"), call.kind)
        return {**seen, "chunks": chunks}

    def _input(self, call: Call):
        if call.kind not in ("command", "answer"):
            return call.values
        if call.values:
            self.commanded.add(id_of(self.state.config))
        if call.kind == "command":
            return self.engine.Command(update=call.values, goto=call.goto)
        questions = sorted(self.state.interrupts, key=lambda question: question.value)
        # [Order of tasks] Equal questions cannot be told apart, so they get one answer.
        by_value = {q.value: answer for q, answer in zip(questions, call.answers, strict=True)}
        by_id = {question.id: by_value[question.value] for question in questions}
        resume = by_id if call.is_by_id else call.answers[0]
        return self.engine.Command(resume=resume, update=call.values)

    async def look(self, *, with_questions: bool) -> dict:
        with self._around():
            self.state = await self.graph.aget_state(_THREAD, subgraphs=True)
            self.history = await self._history(_THREAD)
            await self._find_pasts()
        return {
            "state": state_of(self.shape, self.state, with_questions=with_questions),
            "history": history_of(self.shape, self.history, self.commanded),
        }

    async def _history(self, config: dict) -> list:
        return [snapshot async for snapshot in self.graph.aget_state_history(config)]

    async def _find_pasts(self) -> None:
        """The checkpoints of the subgraphs that are nodes, at any depth."""
        self.pasts = {}
        left = [Past(self.shape, (at,), [entry]) for at, entry in enumerate(self.history)]
        while left:
            above = left.pop()
            for task in in_order(above.entries[-1].tasks):
                node = above.shape.nodes.get(task.name)
                if not (node and node.child) or node.is_called:
                    continue
                for step, entry in (await self._steps_of(above.entries[-1], task)).items():
                    address = *above.address, (task.path, step)
                    self.pasts[address] = Past(node.child, address, [*above.entries, entry])
                    left.append(self.pasts[address])

    async def _steps_of(self, entry, task) -> dict:
        """What a task's subgraph saved under that entry, but for forks: the engines' own differ."""
        return {
            snapshot.metadata["step"]: snapshot
            for snapshot in await self._history(task.state)
            if id_of(entry.config) in snapshot.metadata["parents"].values()
            and snapshot.metadata["source"] in ("input", "loop")
        }

    async def lasting_histories(self) -> list[list]:
        """Of each subgraph with checkpointer=True. Only bsp_async's saver can list them."""
        return [
            await self._history({"configurable": {"thread_id": "t", "checkpoint_ns": ns}})
            for ns in await definition_of(self.graph).saver.list_namespaces("t")
            if ns and ":" not in ns
        ]

    async def has_failed(self) -> bool:
        return (await definition_of(self.graph).saver.get_thread("t")).status == "failed"

    @property
    def is_at_command(self) -> bool:
        return id_of(self.state.config) in self.commanded
