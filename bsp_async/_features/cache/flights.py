"""The cached calls that are running in this process, so that an equal call can wait for one.

A call runs in its own run's task, and nobody else's. So no task outlives its run, and when the call
ends with no result, one of those that waited starts a flight of its own.

Waiting only saves work. So a call does not wait where that might never end:

- For a flight that needs the one that it is inside, as when a graph calls itself with the same key.
- For a flight that may need a permit which a call around it holds. A node's permits are counted
  for each depth of nesting, so it waits only for flights that are deeper than such a call.
- For an early attempt, which may be waiting to be adopted after this very call.
- For a flight whose event loop has stopped, or is blocked.
- For a flight that is held up by the reader of another run's stream, who may never come back.

Nor does it wait inside a hedge's second attempt, whose purpose is not to.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from ..._aio.scope import call_on, waiter, wake
from ..._engine.run import Attempt
from ..._types.policies import TimeoutPolicy
from ..gate import closed_gate, gate_of
from ..limits import RunLimit
from ..streaming.buffer import Buffer
from ..streaming.modes import subscriptions
from .hook import Caching


class Place(NamedTuple):
    cache_id: int
    owner: str
    key: str
    timeout: TimeoutPolicy | None  # or a call that has one could wait for ever on one that has none


_MOST_CONSIDERED = 8  # or many equal calls that cannot wait would each look at all the others
# The caller of `invoke` may be blocking a loop to wait for us, and nothing declares that. A free
# loop answers within a turn, so only a blocked one costs this many seconds, as a stalled reader
# does.
_BLOCKED_AFTER = 1.0

_flights: dict[Place, dict[Flight, None]] = {}
_lock = threading.RLock()  # the collector may end a flight whose loop was dropped
INSIDE: ContextVar[Flight | None] = ContextVar("bsp_async.flight", default=None)


def _forget_all() -> None:
    global _flights, _lock
    _flights, _lock = {}, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)


class Flight:
    entry: tuple[Any] | None = None  # the result, once there is one to share
    is_decided = False
    was_cancelled = False
    is_stuck = False  # one that waited has given up on it
    is_stale = False  # its owner's entries were cleared after it began

    def __init__(self, place: Place, attempt: Attempt, held: float) -> None:
        self.place = place
        self.loop = asyncio.get_running_loop()
        self.depth = attempt.step.run.depth
        self.gate = gate_of(attempt)
        self.streams = _streams_of(attempt)
        self.held = held  # the greatest depth at which a call that needs this one holds a permit
        self.needs: set[Flight] = set()  # that the calls inside it have started or waited for
        self._waiters: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}

    def decide(self, entry: tuple[Any] | None) -> None:
        with _lock:
            if not self.is_decided:
                self.entry, self.is_decided, self.needs = entry, True, set()
                for loop, waiters in self._waiters.items():
                    call_on(loop, wake, waiters)

    def end(self) -> None:
        with _lock:
            self.decide(None)
            others = _flights.get(self.place, {})
            others.pop(self, None)
            if not others:
                _flights.pop(self.place, None)

    async def wait(self, attempt: Attempt) -> None:
        """Until it is decided, or turns out to be stuck."""
        loop = asyncio.get_running_loop()
        with _lock:
            if self.is_decided:
                return
            decided = waiter(self._waiters.setdefault(loop, []))
        streams = self.streams - _streams_of(attempt)
        if loop is self.loop and not streams:
            return await decided
        while not decided.done():
            call_on(self.loop, (answer := threading.Event()).set)
            stalled = [stream for stream in streams if stream.holds_up_its_run]
            await asyncio.wait([decided], timeout=_BLOCKED_AFTER)
            if not self.is_decided and (
                not answer.is_set() or any(stream.holds_up_its_run for stream in stalled)
            ):
                self.is_stuck = True
                return


def _streams_of(attempt: Attempt) -> set[Buffer]:
    return {subscription.buffer for subscription in subscriptions(attempt.step.run)}


def join_or_start(place: Place, attempt: Attempt, *, may_wait: bool) -> tuple[Flight, bool]:
    """A flight, and whether it is the caller's own, to carry out and to end."""
    outer, held = INSIDE.get(), _deepest_permit(attempt)
    with _lock:
        if outer is not None:
            held = max(held, outer.held)
        flights = _flights.setdefault(place, {})
        newest = list(islice(reversed(flights), _MOST_CONSIDERED if may_wait else 0))
        found = next((other for other in newest if _is_safe(other, outer, held)), None)
        if (flight := found) is None:
            flights[flight := Flight(place, attempt, held)] = None
        for needed in _with_needs(flight):
            needed.held = max(needed.held, held)
        if outer is not None and not outer.is_decided:
            outer.needs.add(flight)
    return flight, found is None


def mark_stale(cache_id: int, owner: str) -> None:
    with _lock:
        for place, flights in list(_flights.items()):
            if place.cache_id == cache_id and place.owner == owner:
                for flight in list(flights):
                    flight.is_stale = True


def _is_safe(flight: Flight, outer: Flight | None, held: float) -> bool:
    return not (flight.is_stale or flight.is_stuck) and not any(
        needed is outer
        or needed.depth <= held
        or closed_gate(needed.gate, early=True)
        or not needed.loop.is_running()
        for needed in _with_needs(flight)
    )


def _with_needs(flight: Flight) -> Iterator[Flight]:
    """The flight, and all that it may be waiting for. One that is decided waits for nothing."""
    seen, pending = {flight}, [flight]
    while pending:
        if not (current := pending.pop()).is_decided:
            yield current
            pending += current.needs - seen
            seen |= current.needs


def _deepest_permit(attempt: Attempt) -> float:
    """The depth of the innermost call around this one that holds a permit. `inf` bars all waits."""
    deepest, run = -1, attempt.step.run
    while caller := run.caller or ((hook := run.find(Caching)) and hook.caller):
        above, has_limit = caller.step.run, caller.task.node.policies.max_concurrency is not None
        # Only a child on the same loop makes its caller give up the run's permit.
        is_apart = above.family is not run.family
        has_any_limit = has_limit or above.find(RunLimit) is not None
        if caller.kind == "hedge" or (is_apart and has_any_limit):
            return inf
        if has_limit:
            deepest = max(deepest, above.depth)
        run = above
    return deepest
