import pytest

from benchmarks.web.crowd import dropping, stalling

NO_LEAKS = {"tasks": 0, "connections": 0, "runs": 0}
CLIENTS = 150  # the benchmark has 500


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert [record.getMessage() for record in caplog.get_records("call")] == []


async def test_clients_that_drop_lose_no_work_and_repeat_no_effect(tmp_path):
    after = await dropping(CLIENTS, "continue", tmp_path)
    assert set(after.statuses) == {"done"}
    assert after.statuses["done"] > CLIENTS / 2
    assert (after.unfinished, after.repeated, after.leaks) == (0, 0, NO_LEAKS)


async def test_clients_that_drop_and_cancel_leave_threads_that_can_be_continued(tmp_path):
    after = await dropping(CLIENTS, "cancel", tmp_path)
    assert set(after.statuses) - {"done"} == {"cancelled"}
    assert (after.unfinished, after.leaks) == (0, NO_LEAKS)


async def test_a_client_that_stops_reading_is_dropped_and_holds_back_no_run():
    peak, leaks = await stalling(megabytes=100)
    assert peak < 32 << 20
    assert leaks == NO_LEAKS
