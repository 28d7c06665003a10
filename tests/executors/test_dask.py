import asyncio
import gc

import pytest
from distributed import Client

from bsp_async import (
    END,
    START,
    ArgumentTypeError,
    InvalidArgumentError,
    Quorum,
    RetryPolicy,
    Send,
    StateGraph,
    TimeoutPolicy,
)
from bsp_async.executors import DaskExecutor, WorkerLostError
from tests.executors.kit import Log, die, fan, single


async def forgotten(client):
    """Wait until the scheduler holds no task that anybody wants."""
    tasks = client.cluster.scheduler.tasks
    async with asyncio.timeout(60):
        while tasks:
            gc.collect()
            await asyncio.sleep(0.02)


def spy_on(monkeypatch, client, method):
    calls, real = [], getattr(client, method)
    monkeypatch.setattr(client, method, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


async def test_a_step_goes_in_batches(client, dask, monkeypatch):
    monkeypatch.setattr("bsp_async.executors._dask._LINGER", 0.3)  # for a loaded machine
    maps = spy_on(monkeypatch, client, "map")
    assert (await fan(lambda n: {"total": 1}, dask, range(100)).ainvoke({}))["total"] == 100
    assert len(maps) < 10


async def test_a_large_value_is_shipped_once_for_a_whole_run(client, dask, monkeypatch):
    def spread(state):
        sends = [Send("work", {"items": state["items"], "n": n}) for n in range(5)]
        return END if len(state["log"]) == 15 else sends

    builder = StateGraph(Log).add_node("gather", lambda state: None).add_edge(START, "gather")
    builder.add_node("work", lambda job: {"log": [job["items"][job["n"]]]}, executor=dask)
    builder.add_conditional_edges("gather", spread, ["work", END]).add_edge("work", "gather")
    submits = spy_on(monkeypatch, client, "submit")
    result = await builder.compile().ainvoke({"items": list(range(50_000))})
    assert result["log"] == [0, 1, 2, 3, 4] * 3
    assert len(submits) == 1
    await forgotten(client)


async def test_a_few_tasks_that_share_a_value_use_every_worker(client, dask, board, monkeypatch):
    def work(job):
        board.post("started")
        return {"log": board.wait("started", 2)}

    stealing = client.cluster.scheduler.extensions["stealing"]
    monkeypatch.setattr(stealing, "move_task_request", lambda *args: None)  # it comes late
    graph = fan(work, dask, [{"table": bytes(200_000)}] * 2)
    assert len(set((await graph.ainvoke({}))["log"])) == 2


async def test_cancelling_withdraws_what_has_not_started(client, dask, board, caplog):
    def work(n):
        board.post("started")
        board.wait("go")
        return {"log": [n]}

    run = asyncio.ensure_future(fan(work, dask, range(20)).ainvoke({}))
    await board.seen("started", 2)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    await forgotten(client)
    while any(client.run(lambda dask_worker: len(dask_worker.state.ready)).values()):
        await asyncio.sleep(0.01)
    board.post("go")
    assert (await fan(lambda n: {"log": [n]}, dask, "abcd").ainvoke({}))["log"] == list("abcd")
    assert len(board.read("started")) == 2
    assert "never retrieved" not in caplog.text


async def test_a_call_that_was_dropped_is_stopped_at_its_next_effect(dask, board):
    def work(n, runtime):
        if n:
            board.wait("started")
            return {"log": [n]}
        board.post("started")
        board.wait("go")
        try:
            runtime.once_sync("late", board.post, "effect")
        finally:
            board.post("ended")

    assert (await fan(work, dask, range(2), quorum=Quorum(1)).ainvoke({}))["log"] == [1]
    board.post("go")
    await board.seen("ended")
    assert board.read("effect") == []


async def test_an_effect_that_outlasts_a_timeout_is_not_performed_again(dask, board):
    def effect():
        board.post("effect")
        board.wait("retried")
        return "receipt"

    def work(state, runtime):
        if runtime.execution_info.node_attempt > 1 and board.read("effect"):
            board.post("retried")
        return {"log": [runtime.once_sync("charge", effect)]}

    retry = RetryPolicy(initial_interval=0.001, backoff_factor=1, max_attempts=100)
    graph = single(work, dask, retry_policy=retry, timeout=TimeoutPolicy(run_timeout=0.5))
    assert (await graph.ainvoke({}))["log"] == ["receipt"]
    assert len(board.read("effect")) == 1


async def test_a_killed_worker_loses_nothing_and_doubles_nothing(dask, board):
    def work(job, runtime):
        n = job["n"]
        runtime.once_sync("effect", board.post, "effect")
        runtime.once_sync("fatal", lambda: n == 5 and board.post("tried") == 1 and die())
        return {"log": [job["table"][n]]}

    table = list(range(50_000))
    graph = fan(work, dask, [{"table": table, "n": n} for n in range(12)])
    assert (await graph.ainvoke({}))["log"] == list(range(12))
    assert (len(board.read("effect")), len(board.read("tried"))) == (12, 2)


async def test_a_call_that_dask_gives_up_on_is_a_lost_worker(client, dask, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(WorkerLostError, match="every worker that it tried died"):
        await single(lambda state: die(), dask).ainvoke({})


async def test_a_retry_ships_a_large_value_again_after_a_restart(client, dask):
    def work(state, runtime):
        if runtime.execution_info.node_attempt == 1:
            raise LookupError
        return {"total": runtime.once_sync("measure", len, state["value"])}

    def restart(error):
        client.restart()
        return True

    retry = RetryPolicy(initial_interval=0, max_attempts=2, retry_on=restart)
    graph = single(work, dask, retry_policy=retry)
    assert (await graph.ainvoke({"value": bytes(200_000)}))["total"] == 200_000


async def test_a_retry_works_once_the_client_has_found_its_scheduler_again(client, board):
    def work(state, runtime):
        if runtime.execution_info.node_attempt == 1:
            board.post("started")
            board.wait("go")
        return {"total": runtime.once_sync("measure", len, state["value"])}

    scheduler = client.cluster.scheduler
    async with Client(scheduler.address, asynchronous=True, set_as_default=False) as own:
        connect = own._ensure_connected

        async def slowly(**options):
            board.post("go")  # or the retry may queue behind the call that was lost
            await asyncio.sleep(0.1)
            await connect(**options)

        own._ensure_connected = slowly
        executor, retry = DaskExecutor(own), RetryPolicy(initial_interval=0, max_attempts=2)
        graph = single(work, executor, retry_policy=retry, timeout=30)
        run = asyncio.ensure_future(graph.ainvoke({"value": bytes(200_000)}))
        await board.seen("started")
        scheduler.unsubscribe_topic(executor._topic, own.id)  # as a new scheduler would be
        own.scheduler_comm.comm.abort()
        assert (await run)["total"] == 200_000


async def test_an_async_client_on_the_callers_loop_works_until_it_closes(client, board):
    def work(state, writer):
        writer("live")
        board.wait("seen")

    async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
        executor = DaskExecutor(own)
        async for chunk in single(work, executor).astream({}, stream_mode="custom"):
            board.post("seen", chunk)
        stuck = single(lambda state: board.post("started") and board.wait("go"), executor)
        unfinished = asyncio.ensure_future(stuck.ainvoke({}))
        await board.seen("started")
    assert board.read("seen") == ["live"]
    with pytest.raises(WorkerLostError, match="client was closed"):
        await unfinished
    with pytest.raises(InvalidArgumentError, match="client is closed"):
        await stuck.ainvoke({})


def test_submit_is_that_of_any_executor(dask):
    assert dask.submit(lambda a, b: [a, b], 1, 2).result() == [1, 2]
    assert isinstance(dask.submit(divmod, 1, 0).exception(), ZeroDivisionError)


def test_only_a_client_is_taken(client):
    with pytest.raises(ArgumentTypeError, match=r"takes a distributed\.Client, not a LocalCluster"):
        DaskExecutor(client.cluster)
