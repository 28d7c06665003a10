"""`bsp-async check --db`: the stored threads that a graph could not continue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from textwrap import indent

import anyio

from .._graph.definition import Definition
from .._graph.fitness import obstacle, obstacle_in_queue
from .._types.errors import SerializationError, listed
from ..checkpoint._read_only import ReadOnlySaver
from ..tracing._text import counted, printable
from .stores import open_read_only


@dataclass
class Verdict:
    graph: str
    checked: int = 0
    stuck: dict[str, str] = field(default_factory=dict)  # why, by thread id
    of_other_graphs: Counter[str] = field(default_factory=Counter)

    def as_json(self) -> dict[str, object]:
        return {
            "checked": self.checked,
            "stuck": [{"thread_id": id, "reason": why} for id, why in self.stuck.items()],
            "of_other_graphs": dict(self.of_other_graphs),
        }

    def lines(self) -> Iterator[str]:
        for thread_id, why in self.stuck.items():
            yield f"thread {thread_id!r}:"
            yield indent("\n".join(map(printable, why.split("\n"))), "  ") + "\n"
        stored = f"{counted(self.checked, 'stored thread')} of {self.graph!r}"
        yield f"Checked {stored}: {len(self.stuck)} could not be continued."
        if others := self.of_other_graphs:
            yield f"Not checked: {counted(others.total(), 'thread')} of {listed(sorted(others))}."


def check_threads(graph: Definition, db: str) -> Verdict:
    return anyio.run(_check, graph, open_read_only(db, graph))


async def _check(graph: Definition, saver: ReadOnlySaver) -> Verdict:
    graph, verdict = replace(graph, checkpointer=saver), Verdict(graph.name)
    async with saver:
        async for thread_id, name in saver.every_thread():
            if name is not None and name != graph.name:
                verdict.of_other_graphs[name] += 1
                continue
            verdict.checked += 1
            try:
                why = await obstacle(graph, thread_id)
                if why is None and await saver.has_queue():
                    why = await obstacle_in_queue(graph, thread_id)
            except SerializationError as error:  # its rows are damaged
                why = str(error)
            if why is not None:
                verdict.stuck[thread_id] = why
    return verdict
