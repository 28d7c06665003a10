import asyncio
import gc
import os
import sys

import pytest

from tests import loops

pytest_plugins = ["tests.postgres"]

_BOTH_LOOPS = ("engine", "tail")

# With a developer's own settings, each graph that a test runs would be traced to their account.
for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[name]

# Containers often turn bytecode off, and each process that a test starts would compile the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_xdist_auto_num_workers(config):
    """The whole suite takes two processes. A part of it starts sooner in this one."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else 2


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all the libraries that the tests import


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """The same for what earlier files have imported, cached and stored."""
    gc.collect()
    gc.freeze()


def pytest_asyncio_loop_factories(config, item):
    """The engine's tests run on both event loops, and the others on uvloop alone."""
    if sys.platform == "win32":
        return {"asyncio": loops.AsyncioLoop}
    if item.path.parent.name in _BOTH_LOOPS:
        return {"asyncio": loops.AsyncioLoop, "uvloop": loops.UvLoop}
    return {"uvloop": loops.UvLoop}


@pytest.fixture
async def no_task_left():
    """Fails a test that ends with a task of its own still alive."""
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
