"""The tests that every saver must pass."""

from .leases import LeaseChecks
from .rows import RowChecks
from .upkeep import UpkeepChecks


class SaverConformance(LeaseChecks, RowChecks, UpkeepChecks):
    """Subclass it under a name that pytest collects, and give it a fixture called `saver`.

        class TestMySaver(SaverConformance):
            @pytest.fixture
            def saver(self):
                with MySaver() as saver:
                    yield saver

    It needs no pytest plugin. Each test makes threads with random ids and leaves others alone.
    """
