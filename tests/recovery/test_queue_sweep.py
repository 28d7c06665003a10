import pytest

from bsp_async.checkpoint._queue import schedules, sql
from tests.recovery.queue_scenarios import SCENARIOS, SOON
from tests.recovery.queue_sweep import sweep
from tests.recovery.test_sweep import cases, store  # noqa: F401


@pytest.fixture(autouse=True)
def short_holds(monkeypatch):
    """What a dead worker took comes back sooner."""
    for module in (schedules, sql):
        monkeypatch.setattr(module, "HOLD_SECONDS", SOON)


# Most turns are those of the fastest store.
CASES = list(cases(["postgres", *["memory"] * 4, "sqlite", "memory", "memory"], SCENARIOS))


@pytest.mark.parametrize(("store", "name", "durability"), CASES, indirect=["store"])
async def test_queued_work_takes_effect_once_and_in_order_whatever_fails(store, name, durability):  # noqa: F811
    count, wrong = await sweep(store, SCENARIOS[name], durability)
    print(f"{count} cases")
    assert count > 20 and not wrong, "\n".join(wrong)
