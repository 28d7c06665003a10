from tests.durable.conftest import addresses, config, saver, savers, thread  # noqa: F401
