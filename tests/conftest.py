import asyncio
import sys

import pytest

pytest_plugins = ["tests.postgres"]

_BOTH_LOOPS = ("engine", "tail")


def pytest_asyncio_loop_factories(config, item):
    """The engine's tests run on both event loops, and the others on uvloop alone."""
    if sys.platform == "win32":
        return {"asyncio": asyncio.new_event_loop}
    import uvloop

    if item.path.parent.name in _BOTH_LOOPS:
        return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def no_task_left():
    """Fails a test that ends with a task of its own still alive."""
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
