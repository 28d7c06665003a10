"""Event loops that know when they have nothing left to do.

To show that something does not happen, `await idle()` first. A sleep would not do: on a loaded
machine it can be over before the code under test has had its turn.
"""

import asyncio
import sys
import time
from itertools import count
from weakref import WeakValueDictionary

PATIENCE = 20  # seconds; only a failing test waits this long
_NEVER = PATIENCE / 2  # a timer this long is not meant to fire within a test


class _Watched:
    scheduled = 0  # callbacks so far
    has_heard_from_a_thread = False

    def __init__(self):
        self._timers = WeakValueDictionary()  # a strong reference would show up as a run's leak
        super().__init__()

    def call_soon(self, callback, *args, context=None):
        self.scheduled += 1
        return super().call_soon(callback, *args, context=context)

    def call_soon_threadsafe(self, callback, *args, context=None):
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        if asyncio._get_running_loop() is self:
            self.scheduled += 1
        else:
            self.has_heard_from_a_thread = True
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self._set(super().call_later, delay, delay, callback, args, context)

    def call_at(self, when, callback, *args, context=None):
        return self._set(super().call_at, when, when - self.time(), callback, args, context)

    def _set(self, schedule, moment, delay, callback, args, context):
        if delay >= _NEVER:
            return schedule(moment, callback, *args, context=context)
        key = object()
        self._timers[key] = timer = schedule(
            moment, self._fire, key, callback, args, context=context
        )
        return timer

    def _fire(self, key, callback, args):
        del self._timers[key]
        callback(*args)

    def pending_timers(self):
        return {key for key, timer in self._timers.items() if not timer.cancelled()}


if sys.platform == "win32":

    class AsyncioLoop(_Watched, asyncio.ProactorEventLoop):
        pass

else:
    import uvloop

    class AsyncioLoop(_Watched, asyncio.SelectorEventLoop):
        pass

    class UvLoop(_Watched, uvloop.Loop):
        pass


async def idle(*, timer_rounds=None):
    """Wait until no callback is ready and no short timer is pending. One caller at a time.

    Threads and sockets are out of its sight. Beside a timer that keeps setting itself again, say
    how many times it is to fire.
    """
    loop, deadline = asyncio.get_running_loop(), time.monotonic() + PATIENCE
    for rounds in count():
        while await _others_go_on(loop):
            assert time.monotonic() < deadline, "the loop never ran out of callbacks"
        if rounds == timer_rounds or not (timers := loop.pending_timers()):
            return
        while timers & loop.pending_timers():
            assert time.monotonic() < deadline, "the loop never ran out of timers"
            await asyncio.sleep(0.001)


async def _others_go_on(loop):
    """Let all that is ready run, and say whether it scheduled anything more."""
    only_ours = loop.scheduled + 1
    await asyncio.sleep(0)
    return loop.scheduled > only_ours
