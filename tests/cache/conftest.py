import pytest


@pytest.fixture(autouse=True)
def no_quiet_fault(caplog):
    """A cache's faults are only logged. A test that expects one clears it."""
    yield
    assert [r.getMessage() for r in caplog.get_records("call") if r.name == "bsp_async"] == []
