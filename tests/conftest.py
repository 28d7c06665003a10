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


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all the libraries that the tests import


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
