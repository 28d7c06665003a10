import os

import pytest

from bsp_async.checkpoint import InMemorySaver, PostgresSaver, SaverConformance, SqliteSaver
from tests.recovery.first_contract import FirstContractSaver
from tests.recovery.scenarios import SCENARIOS
from tests.recovery.sweep import sweep

DURABILITIES = ["sync", "async", "exit"]
KINDS = ["memory", "sqlite", "postgres", "first contract"]
IS_WHOLE = os.environ.get("BSP_ASYNC_TEST_SWEEP") == "all"


def cases(kinds=KINDS, scenarios=SCENARIOS):
    """Unless asked for all, a scenario has one store and one durability, each taken in turn."""
    for kind in dict.fromkeys(kinds):
        for place, name in enumerate(scenarios):
            if IS_WHOLE:
                yield from ((kind, name, durability) for durability in DURABILITIES)
            elif kind == kinds[place % len(kinds)]:
                yield kind, name, DURABILITIES[place % len(DURABILITIES)]


@pytest.fixture(scope="module")
def store(request, tmp_path_factory):
    if request.param == "sqlite":
        made = SqliteSaver(tmp_path_factory.mktemp("sweep") / "threads.db")
    elif request.param == "postgres":
        made = PostgresSaver(request.getfixturevalue("postgres_server").create_database())
    else:
        made = InMemorySaver() if request.param == "memory" else FirstContractSaver()
    with made:
        yield made


@pytest.mark.parametrize(("store", "name", "durability"), list(cases()), indirect=["store"])
async def test_no_fault_at_any_call_does_harm(store, name, durability):
    count, wrong = await sweep(store, SCENARIOS[name], durability)
    print(f"{count} cases")
    assert count > 20 and not wrong, "\n".join(wrong)


class TestASaverOfTheFirstContract(SaverConformance):
    @pytest.fixture
    def saver(self):
        with FirstContractSaver() as saver:
            yield saver
