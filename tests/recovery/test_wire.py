"""The sweep once more, below the saver: each statement to Postgres is lost or delayed."""

import pytest

from bsp_async.checkpoint import PostgresSaver
from tests.recovery.process import Process
from tests.recovery.scenarios import SCENARIOS, World
from tests.recovery.sweep import finish, living, look
from tests.recovery.test_sweep import IS_WHOLE
from tests.storage.relay import relayed


class Overtaken(Process):
    """What was held back arrives once `lag` more calls have been answered."""

    relay, lag = None, 0

    async def _call(self, name, *args, **options):
        result = await super()._call(name, *args, **options)
        if self.relay.held:
            self.lag -= 1
            if self.lag < 0:
                before = await self.stored()
                await self.relay.deliver()
                assert await self.stored() == before
        return result

    async def stored(self):
        return await self.store.read_thread(self.thread), await self.store.load(self.thread)


NAMES = ["question in a subgraph", "prune and delete", "update_state", "request_cancel"]


@pytest.mark.parametrize("name", NAMES if IS_WHOLE else NAMES[:2])
async def test_a_lost_or_late_statement_changes_nothing(postgres_server, postgres_dsn, name):
    async def play(faults, lag=0):
        world, statuses = World(SCENARIOS[name], "sync"), []
        async with living(world, Overtaken(store, set())) as process:
            process.relay, process.lag, process.thread = relay, lag, world.name
            relay.faults, relay.changes = faults, 0
            for action in SCENARIOS[name].actions:
                await action(world)
                statuses.append((await look(world)).status)
            relay.faults, process.lag, changes = [], 0, relay.changes
            return changes, (statuses, await finish(world), sorted(world.ran), world.unapproved)

    async with relayed(postgres_server, postgres_dsn) as (relay, dsn), PostgresSaver(dsn) as store:
        changes, expected = await play([])
        assert changes > 5
        for at in range(changes):
            for fault, lag in ("hang up", 0), ("hold", 1), ("hold", 99):
                assert (await play([None] * at + [fault], lag))[1] == expected, (at, fault, lag)
