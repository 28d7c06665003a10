"""A process as its store sees it: a saver that passes each call on, until a planned fault."""

from functools import partial

from bsp_async import CheckpointError
from bsp_async.checkpoint import BaseCheckpointSaver, InMemorySaver

CHANGES = ("claim_thread", "release_thread", "flag_cancel", "write", "replace_checkpoints")
CHANGES += ("add", "take", "end", "expire")
READS = ("read_thread", "scan_threads", "load", "list_checkpoints", "list_namespaces")
READS += ("find", "entries", "finished")

# Whether the call reaches the store, and whether its caller hears that it did.
FAULTS = {
    "crash before": (False, False),
    "crash after": (True, False),
    "lose the request": (False, False),
    "lose the answer": (True, False),
    "deliver it again late": (True, True),
    "deliver it only late": (False, False),
}


def faults_for(name):
    """To a read, it makes no difference whether it arrived."""
    return ("crash before", "lose the request") if name in READS else FAULTS


class Process(BaseCheckpointSaver):
    """`fault` strikes call number `at`. Leases whose tokens are in `lapsed` read as out of time."""

    def __init__(self, store, lapsed, fault=None, at=None):
        super().__init__()
        self._keeps_resting_status = getattr(store, "_keeps_resting_status", False)
        self.store, self.lapsed, self.fault, self.at = store, lapsed, fault, at
        self.calls, self.tokens = [], []
        self.changes = self.root_writes = 0  # that reached the store
        self.has_struck = self.is_dead = False
        self.late = None

    async def _call(self, name, *args, of=None, **options):
        if self.is_dead:
            raise CheckpointError("this process is dead")
        call = partial(getattr(of or self.store, name), *args, **options)
        is_struck = len(self.calls) == self.at
        self.calls.append(name)
        arrives, is_heard = FAULTS[self.fault] if is_struck else (True, True)
        if is_struck:
            self.has_struck, self.is_dead = True, self.fault.startswith("crash")
            self.late = call if self.fault.endswith("late") else None
        if arrives:
            self.changes += name in CHANGES
            self.root_writes += name == "write" and any(not row.ns for row in args[1])
            result = await call()
        if not is_heard:
            raise CheckpointError(self.fault)
        return result

    def _seen(self, row):
        return row._replace(lapsed=True) if row and row.token in self.lapsed else row

    async def end(self):
        """Then whatever it holds, or claims from now on, belongs to nobody."""
        await self.aclose()
        self.is_dead = True
        self.lapsed.update(self.tokens)

    async def claim_thread(self, lease, replacing):
        self.tokens.append(lease.token)
        granted, row = await self._call("claim_thread", lease, replacing)
        return granted, self._seen(row)

    async def read_thread(self, thread_id):
        return self._seen(await self._call("read_thread", thread_id))

    async def scan_threads(self, **filters):
        return [self._seen(row) for row in await self._call("scan_threads", **filters)]

    async def renew_leases(self, leases):
        """It goes by the clock, so it has no number."""
        return {} if self.is_dead else await self.store.renew_leases(leases)

    async def release_thread(self, *args):
        await self._call("release_thread", *args)

    async def flag_cancel(self, *args):
        return await self._call("flag_cancel", *args)

    async def write(self, *args):
        await self._call("write", *args)

    async def replace_checkpoints(self, *args):
        await self._call("replace_checkpoints", *args)

    async def load(self, *args):
        return await self._call("load", *args)

    async def list_checkpoints(self, *args, **options):
        return await self._call("list_checkpoints", *args, **options)

    async def list_namespaces(self, thread_id):
        return await self._call("list_namespaces", thread_id)

    def _open_queue(self):
        queue = self.store._open_queue()
        return queue and ProcessQueue(self, queue)


class ProcessQueue:
    def __init__(self, process, queue):
        self._process, self._seen = process, process._seen
        self._call = partial(process._call, of=queue)

    async def add(self, entry, most):
        try:
            return await self._call("add", entry, most)
        finally:
            # That store tells only its own holders. The others say so in their answers to writes.
            if entry.kind == "signal" and isinstance(self._process.store, InMemorySaver):
                self._process._turns.note_signal(entry.thread_id)

    async def take(self, *args):
        return [d._replace(thread=self._seen(d.thread)) for d in await self._call("take", *args)]

    async def end(self, *args):
        return await self._call("end", *args)

    async def find(self, graph, **which):
        found = await self._call("find", graph, **which)
        return found and (found[0], self._seen(found[1]))

    async def entries(self, *args):
        return await self._call("entries", *args)

    async def finished(self, graph, **filters):
        return list(map(self._seen, await self._call("finished", graph, **filters)))

    async def expire(self, *args):
        return await self._call("expire", *args)
