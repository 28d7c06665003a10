from tests.cli.conftest import cli, project
from tests.durable.conftest import addresses, config, saver, savers, thread

__all__ = ["addresses", "cli", "config", "project", "saver", "savers", "thread"]
