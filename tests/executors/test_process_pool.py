import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from bsp_async import InvalidArgumentError, RetryPolicy
from bsp_async.executors import ProcessExecutor, WorkerLostError
from tests.executors.kit import die, fan, single


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_cancelling_stops_running_calls_and_withdraws_the_rest(processes, board):
    def work(n):
        board.post("started")
        board.wait("go")

    run = asyncio.ensure_future(fan(work, processes, range(6)).ainvoke({}))
    pids = await board.seen("started", 2)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert not any(map(is_alive, pids))
    assert (await fan(lambda n: {"total": n}, processes, range(4)).ainvoke({}))["total"] == 6
    assert board.read("started") == pids


async def test_a_dead_worker_fails_only_its_own_task(processes, board):
    def patient(state):
        board.post("patient")
        board.wait("go")
        return {"total": 1}

    bystander = asyncio.ensure_future(single(patient, processes).ainvoke({}))
    await board.seen("patient")
    with pytest.raises(WorkerLostError, match="Node 'work' failed"):
        await single(lambda state: die(), processes).ainvoke({})
    board.post("go")
    assert (await bystander)["total"] == 1
    assert len(board.read("patient")) == 1


async def test_a_retry_reruns_a_killed_task_but_not_its_recorded_effect(processes, board):
    def work(n, runtime):
        runtime.once_sync("effect", board.post, "effect")
        runtime.once_sync("fatal", lambda: n == 2 and board.post("tried") == 1 and die())
        return {"log": [n]}

    graph = fan(work, processes, range(5), retry_policy=RetryPolicy(initial_interval=0.001))
    assert (await graph.ainvoke({}))["log"] == [0, 1, 2, 3, 4]
    assert (len(board.read("effect")), len(board.read("tried"))) == (5, 2)


async def test_a_pools_life_from_warm_workers_to_none(board):
    async with ProcessExecutor(1) as pool:
        graph = single(lambda state: {"value": os.getpid()}, pool)
        first = (await graph.ainvoke({}))["value"]
        assert (await graph.ainvoke({}))["value"] == first != os.getpid()
        os.kill(first, signal.SIGKILL)
        until(lambda: not is_alive(first))
        second = (await graph.ainvoke({}))["value"]
        stuck = single(lambda state: board.post("started") and board.wait("go"), pool)
        unfinished = asyncio.ensure_future(stuck.ainvoke({}))
        await board.seen("started")
    assert not is_alive(second)
    for run in (unfinished, graph.ainvoke({})):
        with pytest.raises(InvalidArgumentError, match="ProcessExecutor is closed"):
            await run


async def test_large_values_leave_no_file_behind(processes):
    graph = single(lambda state: {"items": [state["value"] + b"!"]}, processes)
    assert len((await graph.ainvoke({"value": bytes(200_000)}))["items"][0]) == 200_001
    folder = Path(processes._pool.folder)
    await asyncio.to_thread(until, lambda: not any(folder.iterdir()))


def test_workers_end_when_their_parent_is_killed():
    code = (
        "import os; from bsp_async.executors import ProcessExecutor\n"
        "pool = ProcessExecutor(1); print(pool.submit(os.getpid).result(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as parent:
        worker = parent.stdout.readline()
        assert is_alive(worker)
        parent.kill()
    until(lambda: not is_alive(worker))


def test_submit_is_that_of_any_executor(processes):
    assert processes.submit(lambda a, b: [a, b], 1, 2).result() == [1, 2]
    assert isinstance(processes.submit(divmod, 1, 0).exception(), ZeroDivisionError)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_a_bad_worker_count_is_refused(count):
    with pytest.raises((TypeError, ValueError), match="max_workers"):
        ProcessExecutor(count)
