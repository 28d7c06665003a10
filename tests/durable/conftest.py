import itertools
import subprocess
import sys

import pytest

from benchmarks.harness import ROOT
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import open_saver

_threads = itertools.count()


@pytest.fixture(scope="session")
def addresses(request, tmp_path_factory):
    """One store of each kind for all tests, which keep apart by their thread ids."""
    found = {"sqlite": str(tmp_path_factory.mktemp("durable") / "threads.db")}

    def address_of(kind):
        if kind not in found:
            found[kind] = request.getfixturevalue("postgres_server").create_database()
        return found[kind]

    return address_of


@pytest.fixture(scope="session")
def savers(addresses):
    opened = {"memory": InMemorySaver()}

    def saver_of(kind):
        if kind not in opened:
            opened[kind] = open_saver(addresses(kind))
        return opened[kind]

    yield saver_of
    for saver in opened.values():
        saver.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def saver(request, savers):
    return savers(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, addresses):
    """Where a store that processes can share is."""
    return addresses(request.param)


@pytest.fixture
def thread():
    return f"thread-{next(_threads)}"


@pytest.fixture
def config(thread):
    return {"configurable": {"thread_id": thread}}


@pytest.fixture
def spawn():
    """Runs a function of `programs` as a process, with pipes to talk to it."""

    def start(program, *args):
        command = [sys.executable, "-um", "tests.durable.programs", program.__name__, *args]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, cwd=ROOT, **pipes))
        return children[-1]

    children = []
    yield start
    for child in children:
        with child:
            child.kill()
