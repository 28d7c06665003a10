from tests.cli.conftest import cli, project
from tests.durable.conftest import address, addresses, config, saver, savers, thread

__all__ = ["address", "addresses", "cli", "config", "project", "saver", "savers", "thread"]
