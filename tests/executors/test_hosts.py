"""A pool in the processes that servers make, and in an awkward environment."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path

import httpx
import psutil
import pytest

from bsp_async import NotSupportedError
from bsp_async.executors import _back_channel
from tests.executors.test_process_pool import is_alive, until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs fork and Unix sockets")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "command",
    ["granian --interface asginl --host 127.0.0.1 --port {}", "hypercorn --bind 127.0.0.1:{}"],
    ids=["granian", "hypercorn"],
)
def test_a_pool_works_in_a_servers_workers_and_lets_them_exit(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = f"{command.format(port)} --workers 2 tests.executors.served:app".split()
    workers = set()

    def both_have_answered():
        with suppress(httpx.ConnectError):
            reply = httpx.get(f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=60)
            workers.add(reply.raise_for_status().json())
        return len(workers) == 2

    server = psutil.Popen([sys.executable, "-m", *words], cwd=ROOT)
    try:
        until(both_have_answered)
        assert all(map(is_alive, workers))
        server.terminate()
        assert server.wait(30) == 0
        until(lambda: not any(map(is_alive, workers)))
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in *server.children(recursive=True), server:
                process.kill()


FORKING = """
import multiprocessing, os
from bsp_async.executors import ProcessExecutor
from tests.executors.kit import single

def work(state, runtime):
    return {"value": runtime.once_sync("through the socket", os.getppid)}

def check():
    assert graph.invoke({})["value"] == os.getpid()

with ProcessExecutor(1) as pool:
    graph = single(work, pool)
    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(30)
    check()
print(child.exitcode)
"""


@pytest.fixture
def long_folder(tmp_path):
    (folder := tmp_path / ("é" * 60)).mkdir()
    return folder


def test_a_fork_gets_workers_of_its_own_and_a_long_tmpdir_does_no_harm(long_folder):
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(long_folder)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.stdout, done.stderr) == ("0\n", "")
    assert list(long_folder.iterdir()) == []


def test_a_socket_that_needs_a_shorter_path_stays_private_or_is_explained(long_folder, monkeypatch):
    monkeypatch.setattr("multiprocessing.util.get_temp_dir", lambda: str(long_folder))
    monkeypatch.setattr(tempfile, "tempdir", str(long_folder))
    with _back_channel._new_listener() as listener, Client(listener.address):
        assert Path(listener.address).parent.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(_back_channel, "_SHORT_FOLDERS", [str(long_folder / "missing")])
    with pytest.raises(NotSupportedError, match=r"é' is too long.*Set TMPDIR"):
        _back_channel._new_listener()
