from tests.durable.conftest import address, addresses, saver, savers, thread  # noqa: F401
from tests.long_runs.conftest import build  # noqa: F401
