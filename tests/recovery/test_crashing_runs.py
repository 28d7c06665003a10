"""A run that kills its process. Run as a program, this is a replica that recovers and exits."""

import asyncio
import os
import subprocess
import sys

import pytest

from benchmarks.harness import ROOT
from bsp_async import CheckpointError, RunCrashedError, Runner
from bsp_async._runner import probation
from bsp_async._runner.quarantine import Quarantine
from bsp_async.checkpoint import CheckpointRow, SqliteSaver
from tests.durable.kit import Gate, sketch
from tests.loops import idle
from tests.recovery.kit import Unreliable, recover, status_of, stop_at

KILLED = 9


def build(saver, node):
    return sketch("START parse", parse=node).compile(saver)


async def replica(path):
    async def parse(state):
        await asyncio.sleep(0.04 if state["note"] == "poison" else 0.08)
        if state["note"] == "poison":
            os._exit(KILLED)

    probation.DELAYS = (0.01, 0.02)
    async with SqliteSaver(path) as saver:
        await recover(build(saver, parse))


async def test_it_ends_as_failed_and_those_beside_it_finish(tmp_path):
    notes = {"a": "", "b": "", "bad": "poison", "c": "", "d": ""}
    async with SqliteSaver(path := tmp_path / "threads.db") as saver:
        for thread, note in notes.items():
            gate = Gate()
            await stop_at(gate, build(saver, gate.node), {"thread_id": thread}, {"note": note})
        command = [sys.executable, "-m", __name__, str(path)]
        exits = [subprocess.run(command, cwd=ROOT, capture_output=True).returncode for _ in "12345"]
        assert exits == [KILLED] * 4 + [0]
        statuses = {info.thread_id: info.status for info in await saver.alist_threads()}
        assert statuses == {**dict.fromkeys(notes, "done"), "bad": "failed"}
        mended = build(saver, gate.node)
        [task] = (await mended.aget_state({"thread_id": "bad"})).tasks
        assert "RunCrashedError" in task.error and "5 times" in task.error and "parse" in task.error
        assert (await mended.ainvoke(None, {"thread_id": "bad"}))["log"] == ["gate"]


@pytest.fixture
def store():
    return Unreliable()


@pytest.fixture
def crash(store, monkeypatch):
    """Recover as a new process, which dies once it is at the gate."""
    monkeypatch.setattr(probation, "_name_of_process", lambda pid: os.urandom(8).hex())
    monkeypatch.setattr(probation, "DELAYS", (0,))

    async def crash(graph, gate, **options):
        gate.opened.clear()
        async with Runner(shutdown_timeout=0) as runner:
            [run] = await runner.recover(graph, **options)
            await gate.start(run.wait())
            store.down = {"write", "release"}
        store.down = set()
        gate.reached.clear()
        gate.opened.set()

    return crash


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_the_fifth_death_is_the_last(store, config, crash, durability):
    await stop_at(gate := Gate(), graph := build(store, gate.node), config)
    for _ in range(4):
        await crash(graph, gate, durability=durability)
    async with Runner() as runner:
        [run] = await runner.recover(graph, durability=durability)
        with pytest.raises(RunCrashedError, match="lost its process 5 times"):
            await run.result()
    assert (await status_of(store, config), await recover(graph)) == ("failed", [])


@pytest.mark.parametrize("where", ["root", "subgraph", "siblings"])
async def test_progress_is_forgiven_every_crash(store, config, crash, where):
    gates = [Gate() for _ in range(8)]
    nodes = {f"n{place}": gate.node for place, gate in enumerate(gates)}
    builder = sketch(f"START {(', START ' if where == 'siblings' else ' ').join(nodes)}", **nodes)
    graph = (sketch("START a", a=builder.compile()) if where == "subgraph" else builder).compile(
        store
    )
    graph = graph.with_config(max_concurrency=1)
    await stop_at(gates[0], graph, config)
    for gate in gates[1:]:
        await crash(graph, gate)
    assert await recover(graph) == ["done"]


@pytest.mark.parametrize("trouble", ["a renamed node", "refused checkpoints"])
async def test_no_number_of_replicas_that_live_on_makes_it_fail(store, config, crash, trouble):
    def nested(name):
        return build(store, sketch(f"START {name}", **{name: gate.node}).compile())

    async def refuse_checkpoints(lease, rows, write=store.write):
        if trouble == "refused checkpoints" and any(type(row) is CheckpointRow for row in rows):
            raise CheckpointError("too large")
        await write(lease, rows)

    await stop_at(gate := Gate(), nested("old"), config)
    store.write = refuse_checkpoints
    for _ in range(7):
        assert await recover(nested("new" if trouble == "a renamed node" else "old")) == ["stopped"]


async def test_suspects_go_by_rank_in_groups_that_shrink():
    quarantine, running, groups, ends = Quarantine(), [], [], asyncio.Event()

    async def suspect(rank):
        async with quarantine.turn(rank, 0) as is_alone:
            running.append(rank)
            groups.append((*running, is_alone))
            await ends.wait()
            await asyncio.sleep(0)
            running.remove(rank)

    tasks = [asyncio.create_task(suspect(rank)) for rank in [1] * 5 + [2] * 24 + [3] * 3]
    await idle()
    tasks.pop().cancel()
    ends.set()
    await asyncio.gather(*tasks)
    assert groups[4:7] == [(1, 1, 1, 1, 1, False), (3, True), (3, True)]
    assert len(groups) == 31 and max(groups[7:], key=len) == (2, 2, 2, False)


async def test_a_shutdown_is_no_crash(store, config, crash):
    await stop_at(gate := Gate(), graph := build(store, gate.node), config)
    for _ in range(6):
        gate.opened.clear()
        async with Runner(shutdown_timeout=0) as runner:
            [run] = await runner.recover(graph)
            await gate.start(run.wait())
        gate.reached.clear()
    gate.opened.set()
    assert await recover(graph) == ["done"]


@pytest.mark.parametrize("ending", ["cancelled", "stopped"])
async def test_a_suspect_waits_without_a_place_and_can_be_ended(
    store, config, crash, monkeypatch, ending
):
    await stop_at(gate := Gate(), graph := build(store, gate.node), config)
    await crash(graph, gate)
    monkeypatch.setattr(probation, "DELAYS", (600,))
    async with Runner(max_runs=1, shutdown_timeout=600) as runner:
        [run] = await runner.recover(graph)
        assert await runner.start(sketch("START a").compile(), {}).wait() == "done"
        await idle()
        assert (run.status, gate.reached.is_set()) == ("queued", False)
        if ending == "cancelled":
            assert await store.request_cancel(run.thread_id)
            await run.wait()
    assert run.status == await status_of(store, config) == ending


if __name__ == "__main__":
    asyncio.run(replica(sys.argv[1]))
