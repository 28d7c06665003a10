"""A saver as a user would write it from the contract of version 0.1. Never bring it up to date."""

import threading
import time

from bsp_async import LeaseLostError
from bsp_async.checkpoint import BaseCheckpointSaver, CheckpointRow, Stored, ThreadRow


class FirstContractSaver(BaseCheckpointSaver):
    def __init__(self, **options):
        super().__init__(**options)
        self.lock = threading.RLock()
        self.threads, self.expires = {}, {}
        self.checkpoints, self.records = {}, {}  # by thread, then by (ns, checkpoint id)

    def row(self, thread_id):
        row = self.threads.get(thread_id)
        return row and row._replace(
            lapsed=bool(row.token) and self.expires[row.token] < time.time()
        )

    def holds(self, thread_id, token):
        return thread_id in self.threads and self.threads[thread_id].token == token

    def set(self, thread_id, **fields):
        self.threads[thread_id] = self.threads[thread_id]._replace(**fields)

    def touch(self, lease, status):
        graph = lease.graph or self.threads[lease.thread_id].graph
        self.set(lease.thread_id, status=status, updated_at=time.time(), graph=graph)

    async def claim_thread(self, lease, replacing):
        with self.lock:
            key, now, before = lease.thread_id, time.time(), self.row(lease.thread_id)
            if before is None:
                about = key, lease.graph, lease.owner, None, False, now, now, None, None, False
                self.threads[key] = ThreadRow(*about)
                self.checkpoints[key], self.records[key] = {}, {}
            elif before.token:
                if before.token != replacing and not before.lapsed:
                    return False, before
                self.set(key, status="stopped")
            self.set(key, token=lease.token, holder=lease.holder, cancel_requested=False)
            self.expires[lease.token] = now + lease.seconds
            return True, before

    async def renew_leases(self, leases):
        with self.lock:
            held = [lease for lease in leases if self.holds(lease.thread_id, lease.token)]
            self.expires.update({lease.token: time.time() + lease.seconds for lease in held})
            return {lease.token: self.threads[lease.thread_id].cancel_requested for lease in held}

    async def release_thread(self, lease, status):
        with self.lock:
            if self.holds(lease.thread_id, lease.token):
                self.set(lease.thread_id, token=None, holder=None)
                if status is not None:
                    self.touch(lease, status)
                elif self.threads[lease.thread_id].status is None:
                    del self.threads[lease.thread_id]

    async def flag_cancel(self, thread_id, token):
        with self.lock:
            if is_held := self.holds(thread_id, token):
                self.set(thread_id, cancel_requested=True)
            return is_held

    async def read_thread(self, thread_id):
        with self.lock:
            return self.row(thread_id)

    async def scan_threads(self, *, status, graph, owner, after, limit):
        with self.lock:
            found = [
                row.thread_id
                for row in self.threads.values()
                if graph in (None, row.graph)
                and owner in (None, row.owner)
                and (after is None or row.thread_id > after)
                and status in ((None, "running", "stopped") if row.token else (None, row.status))
            ]
            return [self.row(thread_id) for thread_id in sorted(found)[:limit]]

    async def write(self, lease, rows):
        with self.lock:
            if not self.holds(key := lease.thread_id, lease.token):
                raise LeaseLostError(key)
            self.touch(lease, self.threads[key].status or "stopped")
            for row in rows:
                if isinstance(row, CheckpointRow):
                    self.checkpoints[key][row.ns, row.id] = row
                    if row.settles:
                        self.records[key].pop((row.ns, row.parent_id), None)
                else:
                    self.records[key].setdefault((row.ns, row.checkpoint_id), {})[row.key] = (
                        row.data
                    )

    async def replace_checkpoints(self, lease, rows):
        with self.lock:
            if not self.holds(key := lease.thread_id, lease.token):
                raise LeaseLostError(key)
            kept = self.checkpoints[key] = {(row.ns, row.id): row for row in rows}
            self.records[key] = {at: some for at, some in self.records[key].items() if at in kept}
            if not rows:
                del self.threads[key]

    async def load(self, thread_id, ns="", checkpoint_id=None):
        with self.lock:
            rows = self.newest_first(thread_id, ns)
            for head in [row for row in rows if checkpoint_id in (None, row.id)]:
                records = self.records[thread_id].get((ns, head.id), {})
                return Stored.assemble(
                    head, rows, {k: v for k, v in records.items() if v is not None}
                )

    def newest_first(self, thread_id, ns):
        with self.lock:
            rows = [row for row in self.checkpoints.get(thread_id, {}).values() if row.ns == ns]
            return sorted(rows, key=lambda row: row.id, reverse=True)

    async def list_checkpoints(self, thread_id, ns="", *, before=None, limit):
        rows = self.newest_first(thread_id, ns)
        return [row for row in rows if before is None or row.id < before][:limit]

    async def list_namespaces(self, thread_id):
        with self.lock:
            return list({ns for ns, _ in self.checkpoints.get(thread_id, ())})
