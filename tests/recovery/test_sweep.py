import os

import pytest

from bsp_async.checkpoint import InMemorySaver, PostgresSaver, SaverConformance, SqliteSaver
from tests.recovery.first_contract import FirstContractSaver
from tests.recovery.scenarios import SCENARIOS
from tests.recovery.sweep import sweep

DURABILITIES = ["sync", "async", "exit"]
KINDS = [InMemorySaver, SqliteSaver, PostgresSaver, FirstContractSaver]
IS_WHOLE = os.environ.get("BSP_ASYNC_TEST_SWEEP") == "all"


@pytest.fixture(scope="module", params=["memory", "sqlite", "postgres", "first contract"])
def store(request, tmp_path_factory):
    if request.param == "sqlite":
        made = SqliteSaver(tmp_path_factory.mktemp("sweep") / "threads.db")
    elif request.param == "postgres":
        made = PostgresSaver(request.getfixturevalue("postgres_server").create_database())
    else:
        made = InMemorySaver() if request.param == "memory" else FirstContractSaver()
    with made:
        yield made


@pytest.mark.parametrize("name", SCENARIOS)
async def test_no_fault_at_any_call_does_harm(store, name):
    # Unless asked for all, the stores share a scenario's durabilities between them.
    turn = list(SCENARIOS).index(name) + KINDS.index(type(store))
    for durability in DURABILITIES if IS_WHOLE else [DURABILITIES[turn % len(DURABILITIES)]]:
        cases, wrong = await sweep(store, SCENARIOS[name], durability)
        print(f"{cases} cases with durability {durability}")
        assert cases > 20 and not wrong, "\n".join([durability, *wrong])


class TestASaverOfTheFirstContract(SaverConformance):
    @pytest.fixture
    def saver(self):
        with FirstContractSaver() as saver:
            yield saver
