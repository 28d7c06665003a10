import pytest

from bsp_async import Runner
from tests.durable.conftest import address, addresses, config, saver, savers, thread  # noqa: F401


@pytest.fixture
def build(saver, thread):  # noqa: F811
    """Compiles under a name of this test's own, so that its watchers take no other's work."""
    return lambda builder, **options: builder.compile(saver, name=f"graph-{thread}", **options)


@pytest.fixture
async def runner():
    async with Runner() as runner:
        yield runner
