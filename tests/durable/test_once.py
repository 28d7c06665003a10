import asyncio
import threading
from collections import Counter

import pytest

from bsp_async import END, START, Command, RetryPolicy, Send, SerializationError, interrupt
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import cancel_and_release, sketch

RETRY = {"a": {"retry_policy": RetryPolicy(initial_interval=0.001, retry_on=OSError)}}


class Effect:
    def __init__(self):
        self.calls = []

    def plain(self, *args, **kwargs):
        self.calls.append((args, kwargs))
        return {"receipts": [len(self.calls)]}

    async def awaited(self, *args, **kwargs):
        return self.plain(*args, **kwargs)


def using(effect, kind, then):
    """A node that has the effect, edits its result, and goes on with `then`."""

    def finish(result, runtime):
        result["receipts"].append("edited")
        return {"log": [result["receipts"], then(runtime)]}

    def sync_node(state, runtime):
        return finish(runtime.once_sync("pay", effect.plain, 1, key="k"), runtime)

    async def async_node(state, runtime):
        return finish(await runtime.once("pay", getattr(effect, kind), 1, key="k"), runtime)

    return sync_node if kind == "sync" else async_node


def graph_of(node, saver, options=None):
    builder = sketch("").add_node("a", node, **(options or {}).get("a", {}))
    return builder.add_edge(START, "a").compile(saver)


each_kind = pytest.mark.parametrize("kind", ["sync", "plain", "awaited"])


@each_kind
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("child", ["no child", None, False])
def test_an_effect_is_not_repeated_after_a_pause(saver, config, kind, durability, child):
    effect = Effect()
    node = using(effect, kind, lambda _: interrupt("?"))
    graph = graph_of(node if child == "no child" else graph_of(node, child), saver)
    graph.invoke({}, config, durability=durability)
    assert graph.invoke(Command(resume="!"), config) == {"log": [[1, "edited"], "!"]}
    assert effect.calls == [((1,), {"key": "k"})]


@each_kind
@pytest.mark.parametrize("is_saved", [True, False])
def test_neither_the_effect_nor_the_key_changes_on_a_retry(config, kind, is_saved):
    def flaky(runtime):
        keys.append(runtime.idempotency_key)
        if len(keys) < 3:
            raise OSError

    effect, keys = Effect(), []
    graph = graph_of(using(effect, kind, flaky), InMemorySaver() if is_saved else None, RETRY)
    assert graph.invoke({}, config) == {"log": [[1, "edited"], None]}
    assert len(effect.calls) == len(set(keys)) == 1


def test_the_key_outlasts_a_pause_a_failure_and_an_update_but_not_a_new_run(saver, config):
    def node(state, runtime):
        keys.append(runtime.idempotency_key)
        return {"note": 1 / interrupt("?")}

    keys = []
    graph = graph_of(node, saver)
    graph.invoke({}, config)
    graph.update_state(config, {"log": ["u"]})
    with pytest.raises(ZeroDivisionError):
        graph.invoke(Command(resume=0), config)
    graph.invoke(Command(resume=1), config)
    graph.invoke({}, config)
    assert len(set(keys[:3])) == 1 and keys[3] != keys[0]


@pytest.mark.parametrize("is_saved", [True, False])
def test_each_lap_and_each_send_has_its_own_effects(config, is_saved):
    effect = Effect()
    builder = sketch("").add_node("a", using(effect, "awaited", lambda run: run.idempotency_key))
    builder.add_conditional_edges(START, lambda _: [Send("a", 1), Send("a", 1)])
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 8 else END)
    log = builder.compile(InMemorySaver() if is_saved else None).invoke({}, config)["log"]
    assert len(effect.calls) == len(set(log[1::2])) == 4


def test_an_effect_that_raises_is_tried_again_and_twin_calls_share_one(saver, config):
    async def send():
        calls["send"] += 1
        await asyncio.sleep(0)
        if calls["send"] == 1:
            raise OSError

    async def node(state, runtime):
        with pytest.raises(OSError):
            await runtime.once("mail", send)
        return {"log": await asyncio.gather(*[runtime.once("mail", send) for _ in range(3)])}

    calls = Counter()
    assert graph_of(node, saver).invoke({}, config) == {"log": [None] * 3} and calls["send"] == 2


async def test_an_effect_on_a_thread_is_recorded_though_the_run_is_cancelled(saver, config):
    def pay():
        calls["pay"] += 1
        started.set()
        return released.wait(30)

    async def node(state, runtime):
        return {"note": await runtime.once("pay", pay)}

    calls, started, released = Counter(), threading.Event(), threading.Event()
    graph = graph_of(node, saver)
    run = asyncio.ensure_future(graph.ainvoke({}, config))
    await asyncio.to_thread(started.wait)
    await cancel_and_release(run, released)
    assert (await graph.ainvoke(None, config))["note"] is True and calls["pay"] == 1


def test_misuse_is_explained(config):
    async def on_the_loop(state, runtime):
        runtime.once_sync("pay", print)

    for node, kind, text in [
        (on_the_loop, TypeError, "await runtime.once"),
        (lambda _, runtime: runtime.once_sync("pay", Effect().awaited), TypeError, "async"),
        (lambda _, runtime: runtime.once_sync(print, print), TypeError, "a name first"),
        (lambda _, runtime: runtime.once_sync("pay", object), SerializationError, "once.'pay'"),
    ]:
        with pytest.raises(kind, match=text):
            graph_of(node, InMemorySaver()).invoke({}, config)
