"""Several processes on one store: starting together, dying, freezing and forgetting to close."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from bsp_async._types.errors import ThreadBusyError
from bsp_async.checkpoint import InMemorySaver
from bsp_async.checkpoint._leases import holder as _holder
from tests.storage import stores
from tests.storage.stores import append, open_saver, read_log

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="proof of death comes from /proc")


async def test_processes_that_start_at_once_all_count_and_exit_without_closing(address, spawn):
    children = [spawn(stores.append_five_at_once, address) for _ in range(4)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 4
    for child in children:
        print(file=child.stdin, flush=True)
    assert [(child.communicate()[1], child.returncode) for child in children] == [("", 0)] * 4
    async with open_saver(address) as saver:
        assert Counter(await read_log(saver)) == {child.pid: 5 for child in children}


@on_linux
async def test_a_killed_holder_is_replaced_at_once_and_its_commits_are_kept(address, spawn):
    child = spawn(stores.count_for_ever, address)
    assert [child.stdout.readline() for _ in range(20)][-1] == "19\n"
    async with open_saver(address) as saver:
        assert (await saver.get_thread("t")).status == "running"
        with pytest.raises(ThreadBusyError, match="on_busy"):
            await saver.acquire("t")
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # dead, but not yet reaped
        assert [thread.thread_id for thread in await saver.alist_threads(status="stopped")] == ["t"]
        assert await saver.alist_threads(status="running") == []
        assert (await saver.acquire("t")).previous.status == "stopped"
        log, committed = await read_log(saver), 20 + child.stdout.read().count("\n")
        assert log == list(range(len(log))) and len(log) >= committed


async def test_a_holder_frozen_past_its_lease_cannot_write_after_a_takeover(address, spawn):
    child = spawn(stores.write_when_told, address)
    assert child.stdout.readline() == "holding\n"
    with ExitStack() as stack:
        if not address.startswith("postgresql:"):  # frozen mid-commit, it would lock the whole file
            stack.enter_context(closing(sqlite3.connect(address))).execute("BEGIN IMMEDIATE")
        child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    async with open_saver(address) as saver:
        await append(saver, ["new holder"], wait=True)
        child.send_signal(signal.SIGCONT)
        assert child.communicate("\n") == ("refused\n", "")
        assert await read_log(saver) == ["new holder"]
        assert (await saver.get_thread("t")).status == "done"


def test_a_forked_child_opens_connections_of_its_own(address, spawn):
    first = "nothing" if address.startswith("postgresql:") else "close"
    assert spawn(stores.use_then_fork, address, first).wait() == 0
    with open_saver(address) as saver:
        assert asyncio.run(read_log(saver)) == ["parent", "child", "parent again"]


@on_linux
def test_only_proof_makes_a_holder_dead():
    place, pid, started = _holder.this_process().split()
    with subprocess.Popen(["true"]) as gone:
        pass
    assert _holder.is_dead(f"{place} {gone.pid} {started}", "token")
    assert _holder.is_dead(f"{place} {pid} 1", "token"), "its pid now belongs to another process"
    assert not _holder.is_dead(f"{place} {pid} {started}", "token")
    assert not _holder.is_dead(f"another-machine {gone.pid} {started}", "token")


def test_a_saver_that_is_dropped_unclosed_ends_its_threads(address):
    before = set(threading.enumerate())
    saver = open_saver(address)
    assert asyncio.run(saver.load("t")) is None
    started = set(threading.enumerate()) - before
    del saver
    for thread in started:
        thread.join(30)
    assert started and not any(thread.is_alive() for thread in started)


def test_importing_the_package_loads_no_driver():
    heavy = "{'sqlite3', 'asyncpg', 'pydantic', 'pytest'}"
    code = f"import sys, bsp_async.checkpoint; sys.exit(' '.join({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_in_memory_does_not_load_anyio():
    code = """
import sys
from bsp_async import START, StateGraph
from bsp_async.checkpoint import InMemorySaver
graph = StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a")
graph.compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "t"}})
sys.exit("anyio" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_saver_can_be_used_and_closed_at_exit(address):
    code = """
import atexit, sys
from bsp_async import checkpoint
kind = "PostgresSaver" if sys.argv[1].startswith("postgresql:") else "SqliteSaver"
saver = getattr(checkpoint, kind)(sys.argv[1])
atexit.register(print, "closed")
atexit.register(saver.close)
saver.delete_thread("t")
atexit.register(saver.delete_thread, "t")
"""
    done = subprocess.run([sys.executable, "-c", code, address], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("closed\n", "")


def test_sync_calls_leave_no_thread_once_the_saver_is_closed(address):
    before = set(threading.enumerate())
    with open_saver(address) as saver:
        saver.delete_thread("t")
    assert set(threading.enumerate()) <= before


@on_linux
def test_ctrl_c_in_a_sync_call_lets_the_store_clean_up_and_frees_the_thread():
    cleaned = threading.Event()

    class Interrupted(InMemorySaver):
        async def replace_checkpoints(self, lease, rows):
            try:
                await asyncio.sleep(0.05)  # nothing tells us that the caller has begun to wait
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)
                cleaned.set()

    saver = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        saver.delete_thread("t")
    assert cleaned.is_set() and saver.list_threads() == []
