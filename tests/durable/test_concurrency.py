import asyncio
import gc
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from bsp_async import CheckpointError, Command, InvalidResumeError, ThreadBusyError, get_runtime
from bsp_async.checkpoint import InMemorySaver
from tests.durable import programs
from tests.durable.kit import Gate, open_saver, sketch
from tests.loops import idle


def tell(child, line):
    child.stdin.write(f"{line}\n")
    child.stdin.flush()


@pytest.mark.parametrize("on_busy", ["reject", "wait"])
async def test_of_twenty_runs_on_one_thread_none_is_lost(saver, config, thread, on_busy):
    graph = programs.counter(saver)
    counted = await programs.count(graph, thread, 20, on_busy)
    assert (await graph.aget_state(config)).values == {"total": counted}
    assert counted == 20 if on_busy == "wait" else 0 < counted < 20


def test_sync_callers_queue_too(saver, config):
    graph = programs.counter(saver)
    with ThreadPoolExecutor(20) as pool:
        results = pool.map(lambda _: graph.invoke({}, config, on_busy="wait"), range(20))
    assert sorted(result["total"] for result in results) == list(range(1, 21))


@pytest.mark.parametrize("on_busy", ["reject", "wait"])
async def test_two_simultaneous_resumes_run_the_next_node_once(saver, config, on_busy):
    paid = []
    graph = programs.approval(saver, paid)
    await graph.ainvoke({}, config)
    resumes = [graph.ainvoke(Command(resume=n), config, on_busy=on_busy) for n in range(2)]
    first, second = await asyncio.gather(*resumes, return_exceptions=True)
    assert first == {"log": [0]} and paid == [1]
    assert isinstance(second, ThreadBusyError | InvalidResumeError)


async def test_two_processes_lose_no_run_and_resume_a_pause_once(address, thread, spawn):
    rival, paid = spawn(programs.rival, address, thread), []
    async with open_saver(address) as saver:
        assert rival.stdout.readline() == "ready\n"
        graph = programs.counter(saver)
        for on_busy in ("reject", "wait"):
            tell(rival, on_busy)
            counted = await programs.count(graph, f"{thread}-{on_busy}", 10, on_busy)
            counted += int(rival.stdout.readline())
            state = await graph.aget_state({"thread_id": f"{thread}-{on_busy}"})
            assert state.values == {"total": counted}
        assert counted == 20

        graph = programs.approval(saver, paid)
        for race in range(1, 11):
            await graph.ainvoke({}, {"thread_id": f"{thread}-{race}"})
            tell(rival, f"{thread}-{race}")
            mine = await programs.resume(graph, f"{thread}-{race}")
            theirs, paid_there = rival.stdout.readline().split()
            assert {mine, theirs} == {"resumed", "InvalidResumeError"}
            assert len(paid) + int(paid_there) == race
    assert rival.communicate("exit\n") == ("", "") and rival.returncode == 0


async def test_a_running_thread_is_read_but_not_edited(saver, config, thread):
    gate = Gate()
    graph = sketch("START a b", b=gate.node).compile(saver)
    run = await gate.start(graph.ainvoke({}, config))
    for edit in (graph.aupdate_state(config, {}), saver.aprune(thread), graph.ainvoke({}, config)):
        with pytest.raises(ThreadBusyError):
            await edit
    state = await graph.aget_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["a"]}, ("b",), "running")
    gate.opened.set()
    assert await run == {"log": ["a", "gate"]}
    await saver.adelete_thread(thread)
    assert (await graph.aget_state(config)).status is None


@pytest.mark.parametrize("then", ["run", "update"])
async def test_after_a_bare_break_the_next_call_waits_for_the_cleanup(saver, config, then):
    async def slow(state):
        if calls["slow"] == 1:
            try:
                await asyncio.Event().wait()
            finally:
                await idle()  # by which time the next call has come
                calls["cleanup"] += 1

    calls = Counter()
    graph = sketch("START slow, START a b", calls, slow=slow).compile(saver)
    async for _ in graph.astream({}, config):
        break
    if then == "update":
        await graph.aupdate_state(config, {"note": 1})
    assert (await graph.ainvoke(None, config))["log"] == ["a", "b"]
    assert calls == {"slow": 2, "a": 1, "b": 1, "cleanup": 1}


def test_a_sync_break_stops_before_the_next_step(saver, config):
    calls = Counter()
    graph = sketch("START a b", calls).compile(saver)
    for _ in graph.stream({}, config):
        break
    state = graph.get_state(config)
    assert (state.next, state.status, calls) == (("b",), "cancelled", {"a": 1})
    assert graph.invoke(None, config) == {"log": ["a", "b"]}


async def take_over(state):
    return {"log": [await get_runtime().once("effect", lambda: "repeated")]}


def test_a_killed_run_reads_stopped_and_keeps_its_sibling_and_its_effect(
    address, thread, config, spawn, capsys
):
    victim = spawn(programs.stall, address, thread, "60")
    assert [victim.stdout.readline() for _ in range(2)] == ["side\n", "waiting\n"]
    with open_saver(address) as saver:
        graph = programs.two_siblings(saver, take_over)
        assert graph.get_state(config).status == "running"
        victim.kill()
        victim.wait()
        state = graph.get_state(config)
        assert (state.values["log"], state.status) == (["a", "side"], "stopped")
        assert graph.invoke(None, config) == {"log": ["a", "side", "first"]}
    assert capsys.readouterr().out == ""


def test_a_frozen_holder_cannot_write_after_a_takeover(address, thread, config, spawn):
    frozen = spawn(programs.stall, address, thread, "0.6")
    assert [frozen.stdout.readline() for _ in range(2)] == ["side\n", "waiting\n"]
    with open_saver(address, timeout=0.5) as saver:
        graph = programs.two_siblings(saver, take_over)
        done = None
        while done is None:
            frozen.send_signal(signal.SIGSTOP)
            with suppress(CheckpointError):  # it froze with SQLite's lock in hand
                done = graph.invoke(None, config, on_busy="wait")
            frozen.send_signal(signal.SIGCONT)
        assert frozen.communicate("go on\n")[0] == "LeaseLostError\n"
        state = graph.get_state(config)
        assert (state.values, state.status) == (done, "done")
        assert done == {"log": ["a", "side", "first"]}


async def test_a_holder_that_is_freed_while_the_next_run_looks_at_it(config):
    def let_it_end():
        leave.set()
        first.result(10)
        pool.shutdown()
        gc.collect()

    def node(state):
        entered.set()
        leave.wait(10)
        return {"log": ["a"]}

    entered, leave = threading.Event(), threading.Event()
    graph = sketch("START a", a=node).compile(InMemorySaver())
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(asyncio.run, graph.ainvoke({}, config))
        entered.wait(10)
        second = asyncio.create_task(graph.ainvoke({}, config))
        await asyncio.sleep(0)  # it starts its run, which finds the holder in the next turn
        asyncio.get_running_loop().call_soon(let_it_end)
        assert await second == {"log": ["a", "a"]}
