import asyncio

import pytest

from bsp_async._features.limits import Permits


@pytest.fixture(autouse=True)
async def nothing_leaks(no_task_left):
    """No task outlives a test, and no error is left for the loop to log, as a timer's would be."""
    logged = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: logged.append(context))
    yield
    assert logged == []


@pytest.fixture
def pools(monkeypatch):
    """Every pool of permits that the test's runs make."""
    made, init = [], Permits.__init__

    def noted(self, count):
        init(self, count)
        made.append(self)

    monkeypatch.setattr(Permits, "__init__", noted)
    return made
