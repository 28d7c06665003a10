"""What a task does when the function that called it runs again."""

import asyncio
import copy
import itertools
import threading
from contextlib import suppress
from dataclasses import dataclass

import pytest
from langchain_core.messages import HumanMessage

from bsp_async import (
    Command,
    GraphError,
    GraphWarning,
    HedgePolicy,
    MessagesState,
    Overwrite,
    RetryPolicy,
    Send,
    SerializationError,
    entrypoint,
    get_runtime,
    interrupt,
    task,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, cancel, questions, sketch
from tests.loops import idle

AT_ONCE = RetryPolicy(initial_interval=0, retry_on=ValueError)


def recorder():
    calls = []

    @task
    def echo(value):
        calls.append(copy.copy(value))
        return value

    return echo, calls


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_tasks_ask_at_once_and_only_an_answered_one_runs_again(saver, config, durability):
    ran = []

    @task
    async def review(name):
        ran.append(name)
        await asyncio.sleep(0)
        return name if name == "plain" else interrupt(name)

    @entrypoint(saver)
    async def flow(names):
        return await asyncio.gather(*map(review, names))

    async def run(given):
        return await flow.ainvoke(given, config, durability=durability)

    asked = questions(await run(["a", "plain", "b"]))
    assert list(asked) == ["a", "b"]
    assert questions(await run(Command(resume={asked["b"]: 2}))) == {"a": asked["a"]}
    assert await run(Command(resume=1)) == [1, "plain", 2]
    assert ran == ["a", "plain", "b", "b", "a"]


async def test_a_caught_pause_still_pauses(saver, config):
    ask = task(lambda: interrupt("sure?"))

    @entrypoint(saver)
    async def flow(given):
        [answer] = await asyncio.gather(ask(), return_exceptions=True)
        return answer + given

    assert list(questions(await flow.ainvoke(1, config))) == ["sure?"]
    assert await flow.ainvoke(Command(resume=2), config) == 3


async def test_a_failure_outranks_a_pause(saver, config):
    @task
    async def broken():
        await idle()
        raise KeyError

    ask = task(lambda: interrupt("sure?"))

    @entrypoint(saver)
    async def flow(given):
        await asyncio.gather(ask(), broken())

    with pytest.raises(KeyError):
        await flow.ainvoke(1, config)


def test_a_task_that_fails_on_its_answer_can_be_given_a_better_one(saver, config):
    ask = task(lambda: int(interrupt("how many?")))
    flow = entrypoint(saver)(lambda given: ask().result())
    flow.invoke(1, config)
    with pytest.raises(ValueError, match="three"):
        flow.invoke(Command(resume="three"), config)
    assert flow.invoke(Command(resume="3"), config) == 3


async def test_a_finished_task_survives_a_cancellation(saver, config):
    (echo, calls), reached, go_on = recorder(), asyncio.Event(), asyncio.Event()

    @entrypoint(saver)
    async def flow(given):
        both = [await echo(given), await echo(given)]
        reached.set()
        await go_on.wait()
        return both

    run = asyncio.create_task(flow.ainvoke("x", config))
    await reached.wait()
    await cancel(run)
    go_on.set()
    assert (await flow.ainvoke(None, config), calls) == (["x", "x"], ["x", "x"])


@pytest.mark.parametrize("saver", [None, InMemorySaver()], ids=["unsaved", "saved"])
def test_a_retry_repeats_only_the_calls_that_changed(saver, config):
    (echo, calls), tries = recorder(), itertools.count()

    @entrypoint(saver, retry_policy=AT_ONCE)
    def flow(given):
        number = next(tries)
        results = [echo([given]).result(), echo(number).result()]
        if number == 0:
            results[0].append("edited")
            raise ValueError
        return results

    assert flow.invoke("same", config) == [["same"], 1]
    assert calls == [["same"], 0, 1]


def test_after_a_failure_a_changed_call_runs_again(saver, config):
    (echo, _), prices = recorder(), iter([-1, 5])

    @entrypoint(saver)
    def flow(given):
        if (price := echo(next(prices)).result()) < 0:
            raise KeyError
        return price

    with pytest.raises(KeyError):
        flow.invoke(1, config)
    assert flow.invoke(None, config) == 5


def test_after_an_edit_of_the_state_a_changed_call_runs_again(saver, config):
    echo, calls = recorder()

    def node(state):
        return {"log": [echo("fixed").result(), echo(state["note"]).result(), interrupt("ok?")]}

    graph = sketch("START a", a=node).compile(saver)
    graph.invoke({"note": "old"}, config)
    result = graph.invoke(Command(resume="yes", update={"note": "new"}), config)
    assert (result["log"], calls) == (["fixed", "new", "yes"], ["fixed", "old", "new"])


def test_a_clock_in_the_arguments_warns_and_repeats_nothing(saver, config):
    (echo, calls), clock = recorder(), itertools.count()
    ask = task(lambda now: interrupt("ok?"))
    flow = entrypoint(saver)(lambda given: [echo(next(clock)).result(), ask(next(clock)).result()])
    flow.invoke(1, config)
    with pytest.warns(GraphWarning, match="other arguments.*inside a task"):
        assert flow.invoke(Command(resume="yes"), config) == [0, "yes"]
    assert calls == [0]


def test_new_message_ids_and_clients_do_not_make_a_call_new(saver, config):
    calls = []

    @task
    def send(messages, options):
        calls.append(options["to"])

    @entrypoint(saver)
    def flow(given):
        for to in "ab":
            message = HumanMessage("hi", id=f"id-{len(calls)}")
            send([message], {"client": threading.Lock(), "to": to}).result()
        return interrupt("ok?")

    flow.invoke(1, config)
    assert (flow.invoke(Command(resume=2), config), calls) == (2, ["a", "b"])


async def test_calls_in_another_order_get_their_own_results(saver, config):
    (echo, calls), orders = recorder(), iter(["ab", "cba"])

    async def through(name):
        return name, await echo(name)

    @entrypoint(saver)
    async def flow(given):
        results = dict(await asyncio.gather(*map(through, next(orders))))
        interrupt("ok?")
        return results

    await flow.ainvoke(1, config)
    assert await flow.ainvoke(Command(resume=1), config) == {name: name for name in "abc"}
    assert sorted(calls) == ["a", "b", "c"]


def test_a_call_that_was_wrongly_taken_for_another_fails_the_run_once(saver, config):
    (echo, _), orders = recorder(), iter(["a", "ba", "ba"])

    @entrypoint(saver)
    def flow(given):
        results = [echo(name).result() for name in next(orders)]
        interrupt("ok?")
        return results

    flow.invoke(1, config)
    with pytest.warns(GraphWarning), pytest.raises(GraphError, match=r"another order.*None"):
        flow.invoke(Command(resume=1), config)
    assert flow.invoke(None, config) == ["b", "a"]


def test_what_follows_a_caught_failure_is_not_taken_for_another_call(saver, config):
    (echo, _), tries = recorder(), itertools.count()
    flaky = task(lambda: 1 / next(tries))

    @entrypoint(saver)
    def flow(given):
        said = echo("fallback" if flaky().exception() else "primary").result()
        interrupt("ok?")
        return said

    flow.invoke(1, config)
    assert flow.invoke(Command(resume=1), config) == "primary"


def test_each_task_has_its_own_once_and_its_own_child_graphs(saver, config):
    sent, child = [], sketch("START ask", ask=asks("ok?")).compile()

    @task
    def handle(name):
        get_runtime().once_sync("mail", sent.append, name)
        return child.invoke({"log": [name]})["log"]

    flow = entrypoint(saver)(lambda names: [f.result() for f in [*map(handle, names)]])
    first, second = flow.invoke("ab", config)["__interrupt__"]
    answered = flow.invoke(Command(resume={first.id: 1, second.id: 2}), config)
    assert (answered, sorted(sent)) == ([["a", 1], ["b", 2]], ["a", "b"])


@dataclass
class Quote:
    price: int


def test_a_result_is_saved_by_its_return_annotation_or_refused(saver, config):
    @task
    def declared() -> list[Quote]:
        return [Quote(3)]

    flow = entrypoint(saver)(lambda given: declared().result()[0].price * interrupt("how many?"))
    flow.invoke(1, config)
    assert flow.invoke(Command(resume=2), config) == 6

    undeclared = task(name="quote")(lambda: Quote(3))
    with pytest.raises(SerializationError, match="result of task 'quote'"):
        entrypoint(saver)(lambda given: undeclared().result().price).invoke(1, config)


async def test_only_the_attempt_that_wins_a_hedge_leaves_results(saver, config):
    numbers = itertools.count()

    @task
    async def draw():
        return next(numbers)

    async def node(state):
        if (number := await draw()) == 0:
            await asyncio.Event().wait()
        return {"log": [number, interrupt("ok?")]}

    options = {"a": {"hedge": HedgePolicy(after=0.01, budget=1)}}
    graph = sketch("START a", options=options, a=node).compile(saver)
    await graph.ainvoke({}, config)
    assert (await graph.ainvoke(Command(resume="yes"), config))["log"] == [1, "yes"]


@pytest.mark.parametrize("decorator", [task, entrypoint()], ids=["task", "entrypoint"])
def test_a_command_is_a_result_that_can_be_saved(saver, config, decorator):
    calls = []

    @decorator
    def decide(given):
        calls.append(given)
        return Command(update={"log": Overwrite(["new"])}, goto=[Send("b", {}, timeout=20)])

    def node(state):
        command = decide(1).result() if decorator is task else decide.invoke(1)
        interrupt("ok?")
        return command

    options = {"a": {"destinations": ("b",)}}
    graph = sketch("START a", options=options, a=node, b=None).compile(saver)
    graph.invoke({"log": ["old"]}, config)
    assert (graph.invoke(Command(resume=1), config)["log"], calls) == (["new", "b"], [1])


def test_a_tasks_message_with_no_id_is_streamed_once():
    say = task(lambda: HumanMessage("hi", id=None))
    builder = sketch("START a", state=MessagesState, a=lambda state: {"messages": [say().result()]})
    graph = sketch("START child", state=MessagesState, child=builder.compile()).compile()
    chunks = graph.stream({"messages": []}, stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["hi"]


def test_a_retry_by_hand_is_not_repeated_on_resume(saver, config):
    tries = []

    @task
    def pay():
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionError

    @entrypoint(saver)
    def flow(given):
        while pay().exception():
            pass
        return interrupt("ok?")

    flow.invoke(1, config)
    assert (flow.invoke(Command(resume=2), config), len(tries)) == (2, 3)


def test_a_retry_by_hand_asks_again_and_runs_out_of_tries(saver, config):
    ask = task(lambda: int(interrupt("PIN?")))

    @entrypoint(saver)
    def flow(tries):
        for _ in range(tries):
            with suppress(ValueError):
                return ask().result()
        return "locked"

    flow.invoke(2, config)
    assert list(questions(flow.invoke(Command(resume="x"), config))) == ["PIN?"]
    assert flow.invoke(Command(resume="y"), config) == "locked"
