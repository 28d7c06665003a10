"""An event loop whose clock jumps ahead whenever nothing can run.

Nodes sleep for random times at no cost, so both engines see tasks finish in the same order, and
a failure cancels the same siblings, however loaded the machine is.
"""

import asyncio
import selectors


class _Jumping(selectors.DefaultSelector):
    now = 0.0
    threads = 0

    def select(self, timeout=None):
        if not timeout or self.threads:
            return super().select(timeout)
        if not (events := super().select(0)):
            self.now += timeout
        return events


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self._jumping.threads += 1
        future.add_done_callback(self._thread_ended)
        return future

    def _thread_ended(self, _):
        self._jumping.threads -= 1
