import subprocess
import sys

import pytest

from tests.storage import stores


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    """Where a new store that processes can share is."""
    if request.param == "sqlite":
        return str(tmp_path / "threads.db")
    return request.getfixturevalue("postgres_dsn")


@pytest.fixture
def spawn():
    """Runs one of the programs in `stores` as a process, with pipes to talk to it."""

    def start(program, *args):
        command = [sys.executable, "-u", "-Wdefault", stores.__file__, program.__name__, *args]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, **pipes))
        return children[-1]

    children = []
    yield start
    for child in children:
        with child:
            child.kill()
