"""Calls whose arguments cannot be saved, or differ from those before a resume."""

import asyncio
import io
import itertools
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

import pytest
from langgraph.store.memory import InMemoryStore

from bsp_async import Command, GraphError, GraphWarning, RetryPolicy, entrypoint, interrupt, task
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import questions
from tests.loops import idle

AT_ONCE = RetryPolicy(initial_interval=0, retry_on=ValueError)


class Document:
    def __init__(self, word):
        self.words, self.itself = [word], self


class Private:
    def __init__(self, word):
        self._word = word


class Client:
    def __init__(self, word):
        self.word, self._lock = word, threading.Lock()


@dataclass
class Request:
    words: list
    client: Client


# How to put a word in an argument, and how to read it there.
DATA = {
    "object": (Document, lambda given: given.words[0]),
    "buffer": (io.StringIO, lambda given: given.getvalue()),
    "closure": (lambda word: lambda: word, lambda given: given()),
    "partial": (lambda word: partial(str, word), lambda given: given()),
    "record": (lambda word: Request([word], Client("")), lambda given: given.words[0]),
}
UNSURE = {
    "private": (Private, lambda given: vars(given)["_word"]),
    "client": (Client, lambda given: given.word),
    "lambdas": ({"a": lambda: "a", "b": lambda: "b"}.get, lambda given: given()),
}


async def in_two_orders(call, config):
    """What `call` gives for "a" and "b" on a resume that makes the calls the other way round."""
    orders = iter(["ab", "ba"])

    async def through(word):
        return word, await call(word)

    @entrypoint(InMemorySaver())
    async def flow(given):
        results = dict(await asyncio.gather(*map(through, next(orders))))
        interrupt("ok?")
        return results

    await flow.ainvoke(1, config)
    return await flow.ainvoke(Command(resume=1), config)


def retried(call):
    """What `call` gives for "b", in the retry of an attempt that gave it "a"."""
    words = iter("ab")

    @entrypoint(retry_policy=AT_ONCE)
    def flow(given):
        result = call(word := next(words)).result()
        if word == "a":
            raise ValueError
        return result

    return flow.invoke(1)


@pytest.mark.parametrize("kind", [*DATA, *UNSURE])
async def test_calls_are_told_apart_by_what_their_arguments_hold(kind, config):
    (make, read), calls = (DATA | UNSURE)[kind], []
    work = task(lambda given: calls.append(1) or read(given))
    assert await in_two_orders(lambda word: work(make(word)), config) == {"a": "a", "b": "b"}
    assert len(calls) == 2


@pytest.mark.parametrize("is_made_in_run", [False, True])
async def test_tasks_of_one_name_are_told_apart(is_made_in_run, config):
    def make(word):
        return task(lambda: word)

    find = make if is_made_in_run else {word: make(word) for word in "ab"}.get
    assert await in_two_orders(lambda word: find(word)(), config) == {"a": "a", "b": "b"}


async def test_clients_that_cannot_be_told_apart_warn(config):
    locks, work = {word: threading.Lock() for word in "ab"}, task(lambda lock: None)
    with pytest.warns(GraphWarning, match="cannot be told apart"):
        await in_two_orders(lambda word: work(locks[word]), config)


@pytest.mark.parametrize("kind", DATA)
def test_a_retry_with_other_data_is_another_call(kind):
    make, read = DATA[kind]
    work = task(lambda given: read(given))
    assert retried(lambda word: work(make(word))) == "b"


def test_a_retry_that_defines_its_task_around_other_text_is_another_call():
    assert retried(lambda word: task(lambda: word)()) == "b"


@pytest.mark.parametrize("kind", [*UNSURE, "generator"])
def test_a_retry_with_what_may_be_a_changed_client_warns_and_repeats_nothing(kind):
    make, read = UNSURE.get(kind, (lambda word: (letter for letter in word), next))
    work = task(lambda given: read(given))
    with pytest.warns(GraphWarning, match="may have changed"):
        assert retried(lambda word: work(make(word))) == "a"


def test_an_object_that_its_task_changes_does_not_repeat_the_task():
    outbox, send = Document("old"), task(lambda box: box.words.append("new"))
    with pytest.warns(GraphWarning, match="may have changed"):
        retried(lambda word: send(outbox))
    assert outbox.words == ["old", "new"]


def test_the_parts_of_a_run_do_not_make_a_call_new(config):
    calls, divisors = [], iter([0, 1])

    @task
    def work(*parts):
        parts[0].put(("calls",), "key", {"made": True})
        calls.append(1)

    @entrypoint(InMemorySaver(), store=InMemoryStore())
    def flow(given, store, config, runtime, writer):
        work(store, config, runtime, writer, flow).result()
        return 1 / next(divisors)

    with pytest.raises(ZeroDivisionError):
        list(flow.stream(1, config, stream_mode="messages"))
    list(flow.stream(None, config, stream_mode="messages"))
    assert calls == [1]


def test_a_call_is_known_in_another_process(tmp_path):
    script = """if True:
    import sys, threading, warnings
    from bsp_async import entrypoint, task
    from bsp_async.checkpoint import SqliteSaver

    warnings.simplefilter("error", UserWarning)

    @entrypoint(SqliteSaver(sys.argv[1]))
    def flow(given):
        class Local:
            def __init__(self):
                self.tags = set("abcdef")

        task(lambda *args: print("ran"))(Local(), threading.Lock(), lambda: given).result()
        return 1 / int(sys.argv[2])

    try:
        print(flow.invoke(None if int(sys.argv[2]) else 1, {"configurable": {"thread_id": "1"}}))
    except ZeroDivisionError:
        pass
    """
    command = [sys.executable, "-c", script, str(tmp_path / "threads.db")]
    printed = [
        subprocess.check_output([*command, n], env={**os.environ, "PYTHONHASHSEED": n}, timeout=60)
        for n in "01"
    ]
    assert [text.strip() for text in printed] == [b"ran", b"1.0"]


ask = task(name="ask")(lambda question, request_id=None: interrupt(question))


def side_by_side(branch, names):
    @entrypoint(InMemorySaver())
    async def flow(given):
        return await asyncio.gather(*map(branch, names))

    return flow


async def with_new_id(question):
    return await ask(question, uuid4())


def test_a_question_after_a_caught_failure_gets_its_answer_despite_a_new_id(saver, config):
    broken = task(lambda: 1 / 0)

    @entrypoint(saver)
    def flow(given):
        broken().exception()
        return [ask("ok?", uuid4()).result() for _ in range(2)]

    flow.invoke(1, config)
    with pytest.warns(GraphWarning, match="other arguments"):
        flow.invoke(Command(resume="a"), config)
        assert flow.invoke(Command(resume="b"), config) == ["a", "b"]


async def test_questions_under_gather_get_their_answers_despite_new_ids(config):
    flow = side_by_side(with_new_id, "ab")
    asked = questions(await flow.ainvoke(1, config))
    with pytest.warns(GraphWarning, match="other arguments"):
        left = await flow.ainvoke(Command(resume={asked["b"]: 2}), config)
        assert questions(left) == {"a": asked["a"]}
        assert await flow.ainvoke(Command(resume=1), config) == [1, 2]


async def test_equal_questions_with_new_ids_are_an_error(config):
    flow = side_by_side(with_new_id, "aa")
    asked = (await flow.ainvoke(1, config))["__interrupt__"]
    with pytest.raises(GraphError, match="which answer is whose"):
        await flow.ainvoke(Command(resume={question.id: 1 for question in asked}), config)


async def test_a_question_that_changes_is_not_given_the_answer_and_warns(config):
    numbers = itertools.count()

    async def branch(name):
        return await ask(next(numbers))

    flow = side_by_side(branch, "a")
    await flow.ainvoke(1, config)
    with pytest.warns(GraphWarning, match="was answered"):
        assert list(questions(await flow.ainvoke(Command(resume=1), config))) == [1]


async def test_a_later_question_does_not_take_the_answer_of_a_slower_branch(config):
    is_resumed = False

    async def branch(name):
        if name == "slow" and is_resumed:
            await idle()
        return [await ask("ok?", (name, n)) for n in range(1 if name == "slow" else 2)]

    flow = side_by_side(branch, ["fast", "slow"])
    fast, slow = (await flow.ainvoke(1, config))["__interrupt__"]
    is_resumed = True
    await flow.ainvoke(Command(resume={fast.id: 1, slow.id: 2}), config)
    assert await flow.ainvoke(Command(resume=3), config) == [[1, 3], [2]]


@pytest.mark.filterwarnings("error")
def test_after_a_failure_a_call_with_other_arguments_is_new_and_does_not_warn(config):
    sent, clock = [], itertools.count()
    send = task(name="send")(lambda now: sent.append(now))

    @entrypoint(InMemorySaver())
    def notify(given):
        send(now := next(clock)).result()
        return 1 / now

    with pytest.raises(ZeroDivisionError):
        notify.invoke("hi", config)
    assert (notify.invoke(None, config), sent) == (1, [0, 1])
