"""Queue time, and who is blamed for a barrier."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from bsp_async import START, HedgePolicy
from bsp_async._aio import threads
from bsp_async.executors import ProcessExecutor
from bsp_async.tracing import AttemptStarted, TaskEnded, Timeline

from .graphs import Heard, fan_out, wired
from .scripted import Job, in_a_queue, scripted


def second_step(*steps):
    return re.split(" {2,}", str(scripted(*steps)).splitlines()[3])[3:]


def test_the_queue_is_blamed_and_not_its_last_task():
    steps = in_a_queue(*[1] * 9)
    assert second_step(*steps) == ["(the queue)", "4.00 s", "queued 4.00 s for max_concurrency"]
    assert "work -> total (7.00 s: 4.00 s queued, 3.00 s work)" in str(scripted(*steps))


def test_a_slow_task_in_a_queue_is_a_straggler_with_a_lead():
    notes = "lead 3.00 s; queued 4.00 s for max_concurrency"
    assert second_step(*in_a_queue(*[1] * 9, 4)) == ["work", "7.00 s", notes]


def test_a_wait_that_all_tasks_shared_excuses_none():
    jobs = [Job("slow", 3, queued=5), Job("quick", 2, queued=5)]
    assert second_step([Job("plan", 1)], jobs)[0] == "slow"


def test_a_queue_inside_a_subgraph_counts_for_its_parent():
    table = str(scripted([Job("team", 7, inside=in_a_queue(*[1] * 9))]))
    assert "Critical path: team (7.00 s: 4.00 s queued, 3.00 s work)" in table


@pytest.mark.parametrize(
    ("limit", "cause", "words"),
    [
        ("run", "max_concurrency", "max_concurrency"),
        ("node", "max_concurrency", "max_concurrency"),
        ("threads", "thread", "a worker thread"),
        (ThreadPoolExecutor, "executor", "the executor"),
        (ProcessExecutor, "executor", "the executor"),
    ],
)
async def test_each_kind_of_queue_is_timed(limit, cause, words, monkeypatch):
    config, options = {}, {}
    with ExitStack() as stack:
        if limit == "threads":
            monkeypatch.setenv("BSP_ASYNC_MAX_THREADS", "1")
            monkeypatch.setattr(threads, "_pool", threads._Pool())
        elif callable(limit):
            options["executor"] = stack.enter_context(limit(1))
        else:
            (config if limit == "run" else options)["max_concurrency"] = 1
        graph = fan_out(lambda _: time.sleep(0.03), range(8), **options).compile()
        await graph.ainvoke({}, config, observers=[heard := Heard(), timeline := Timeline()])
    last = heard.of(TaskEnded)[-1]
    [(_, since, until)] = [wait for wait in last.queued if wait[0] == cause]
    assert until - since > 0.06, "seven others went first"
    assert last.time - until >= 0.029, "its own work is no queue time"
    assert re.search(rf"queued .* for {words}\n", str(timeline))


async def test_a_hedges_wait_is_not_its_tasks():
    with ThreadPoolExecutor(1) as pool:
        hedge = HedgePolicy(after=0.001, budget=1)
        graph = fan_out(lambda _: time.sleep(0.05), [0], executor=pool, hedge=hedge).compile()
        await graph.ainvoke({}, observers=[heard := Heard()])
    assert len(heard.of(AttemptStarted)) == 2
    assert len(heard.of(TaskEnded)[0].queued) == 1


async def test_the_critical_path_of_a_failed_run_ends_at_the_failure():
    async def fails(state):
        raise KeyError

    async def hangs(state):
        await asyncio.Event().wait()

    graph = wired((START, "hangs"), (START, "fails"), hangs=hangs, fails=fails).compile()
    with pytest.raises(KeyError):
        await graph.ainvoke({}, observers=[timeline := Timeline()])
    assert "Critical path: fails (" in str(timeline)
