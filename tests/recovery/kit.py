import asyncio

from bsp_async import CheckpointError, Runner
from bsp_async.checkpoint import InMemorySaver


async def recover(graph, **options):
    """How each run ends that a new runner takes."""
    async with Runner() as runner:
        return [await run.wait() for run in await runner.recover(graph, **options)]


async def stop_at(gate, graph, config, given=None, **options):
    """Leave the thread "stopped", with the gate's node still to run."""
    async with Runner(shutdown_timeout=0) as runner:
        run = runner.start(graph, {} if given is None else given, config, **options)
        await gate.reached.wait()
    assert run.status == "stopped"
    gate.reached.clear()
    gate.opened.set()


async def status_of(saver, config):
    return (await saver.get_thread(config["configurable"]["thread_id"])).status


class Unreliable(InMemorySaver):
    """Each method named in `down` fails. A release first waits for `releases`."""

    def __init__(self):
        super().__init__()
        self.down, self.loads = set(), 0
        self.is_releasing, self.releases = asyncio.Event(), None

    def _check(self, name):
        if name in self.down:
            raise CheckpointError("out of reach")

    async def write(self, lease, rows):
        self._check("write")
        await super().write(lease, rows)

    async def read_thread(self, thread_id):
        self._check("read")
        return await super().read_thread(thread_id)

    async def load(self, thread_id, ns="", checkpoint_id=None):
        self.loads += 1
        self._check("load of a subgraph" if ns else "load")
        return await super().load(thread_id, ns, checkpoint_id)

    async def release_thread(self, lease, status):
        if (releases := self.releases) is not None:
            self.releases = None
            self.is_releasing.set()
            await releases.wait()
        self._check("release")
        await super().release_thread(lease, status)
