"""Small graphs from short descriptions. By default a node logs its own name."""

import asyncio
import inspect
import operator
import shutil
from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from bsp_async import END, START, StateGraph, checkpoint, interrupt
from tests.loops import idle


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: Any


def open_saver(address, **options):
    kind = "PostgresSaver" if address.startswith("postgresql:") else "SqliteSaver"
    return getattr(checkpoint, kind)(address, **options)


def copy_of(stores, kind, request):
    """The address of a new copy of a store that a format's `make` module wrote."""
    if kind == "sqlite":
        return str(shutil.copy(stores.SQLITE_FILE, request.getfixturevalue("tmp_path")))
    address = request.getfixturevalue("postgres_dsn")
    script = stores.POSTGRES_DUMP.read_text(encoding="utf-8")
    request.getfixturevalue("postgres_server").sql(script, address)
    return address


def sketch(paths, calls=None, state=State, options=None, **nodes):
    """`sketch("START a b, START c", b=fn)`. `calls` counts each function's runs, by node."""
    calls = Counter() if calls is None else calls
    builder = StateGraph(state)
    ends = {"START": START, "END": END}
    for name in dict.fromkeys([*paths.replace(",", " ").split(), *nodes]):
        if name not in ends:
            node = _counted(name, nodes.get(name) or logs(name), calls)
            builder.add_node(name, node, **(options or {}).get(name, {}))
    for path in paths.split(","):
        for source, target in pairwise(path.split()):
            builder.add_edge(ends.get(source, source), ends.get(target, target))
    return builder


def _counted(name, node, calls):
    if not callable(node):
        return node

    def on_thread(state):
        calls[name] += 1
        return node(state)

    async def on_loop(state):
        calls[name] += 1
        return await node(state)

    wrapper = on_loop if inspect.iscoroutinefunction(node) else on_thread
    wrapper.__wrapped__ = node
    return wrapper


def logs(entry):
    async def node(state):
        return {"log": [entry]}

    return node


def asks(*questions, **options):
    """A node that logs the answer to each question."""

    async def node(state):
        return {"log": [interrupt(question, **options) for question in questions]}

    return node


def fails(times=1, then="mended"):
    left = iter(range(times))

    async def node(state):
        await asyncio.sleep(0)  # after its siblings
        if next(left, None) is not None:
            raise OSError("out of order")
        return {"log": [then]}

    return node


class Gate:
    """A node that waits until the test opens it."""

    def __init__(self, entry="gate"):
        self.reached, self.opened, self.entry = asyncio.Event(), asyncio.Event(), entry

    async def node(self, state):
        self.reached.set()
        await self.opened.wait()
        return {"log": [self.entry]}

    async def start(self, work):
        """Run `work` in a task, as far as the gate."""
        task, arrival = asyncio.ensure_future(work), asyncio.ensure_future(self.reached.wait())
        await asyncio.wait([task, arrival], return_when=asyncio.FIRST_COMPLETED)
        arrival.cancel()
        assert not task.done(), task.result()
        return task


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def cancel_and_release(task, released):
    """Cancel a run that has to wait for something, and set `released` once it is seen to wait."""
    task.cancel()
    try:
        await idle()
        assert not task.done()
    finally:
        released.set()
    await asyncio.wait([task])
    assert task.cancelled()


def questions(result):
    """The open interrupts' ids by their values, from a run's result or a snapshot."""
    found = result.get("__interrupt__", ()) if isinstance(result, dict) else result.interrupts
    return {item.value: item.id for item in found}


def check_examples(check, saver, **strategies):
    """Run a property. Memory takes most of the examples, since the others wait for a disk."""
    from hypothesis import given, settings  # here, to keep it out of the child processes

    from tests.storage.values import thorough

    count = 40 if isinstance(saver, checkpoint.InMemorySaver) else 8
    chosen = settings(thorough, max_examples=count, derandomize=True)
    chosen(given(**strategies)(check))(saver)


def history(graph, config, **options):
    return list(graph.get_state_history(config, **options))


def outline(graph, config):
    """Source, step and next of each checkpoint, oldest first."""
    return [(s.metadata["source"], s.metadata["step"], s.next) for s in history(graph, config)][
        ::-1
    ]
