from tests.durable.conftest import address, addresses, config, saver, savers, thread  # noqa: F401
