import pytest

from bsp_async._engine.permits import Permits


@pytest.fixture(autouse=True)
def nothing_leaks(no_task_left):
    """Every test here also checks that no task outlives it."""


@pytest.fixture
def pools(monkeypatch):
    """Every pool of permits that the test's runs make."""
    made, init = [], Permits.__init__

    def noted(self, count):
        init(self, count)
        made.append(self)

    monkeypatch.setattr(Permits, "__init__", noted)
    return made
