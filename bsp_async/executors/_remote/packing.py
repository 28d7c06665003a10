"""Pickles a step's calls off the event loop, and each large value in them once.

- A step's tasks get copies of the same values. A copy whose items are the original's is sent as
  that original, so a thousand tasks pickle a large field once.
- A large pickle is `Shared` and known by its digest, so one that the last step had is not shipped
  again. A small one travels with its call.
"""

from __future__ import annotations

import operator
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import Context
from hashlib import sha256
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from ..._aio.threads import Job
from ..._engine.run import RunState, Step
from ..._state.isolation import COPIERS
from ..._state.views import fields_of
from ..._types.control import MISSING
from .._pickle_errors import cannot_send
from .._pickling import LARGE, dumps
from .._protocol import Shared
from .messages import Packed

_SMALL = frozenset({type(None), bool, int, float})
_MOST_FIELDS = 256
_FEW = 16  # a container with more items is one value, and not a bundle of values


class _Pickled(NamedTuple):
    value: Any  # keeps its id from being used again
    data: bytes
    digest: bytes  # empty for a small value
    shared: Shared | None


class Packer:
    """One step's pickles. Its work runs in order on one thread: more would only fight the loop."""

    def __init__(self, step: Step, earlier: dict[bytes, Shared]) -> None:
        self.step = ref(step)
        self.id = os.urandom(12)
        self.shared: dict[bytes, Shared] = {}
        self._earlier = earlier  # so a value that has not changed is not shipped again
        self._pickled: dict[int, _Pickled] = {}
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._is_working = False
        self._lock = threading.Lock()

    def schedule(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if not self._is_working:
                Context().run(Job, self._work)
                self._is_working = True
            self._queue.append((future, work))
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._is_working = False
                    return
                future, work = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
                time.sleep(0)  # the loop may be waiting for the GIL

    def once(self, value: Any) -> _Pickled:
        if (known := self._pickled.get(id(value))) is None:
            known = self._pickled[id(value)] = self.store(value, dumps(value))
        return known

    def store(self, value: Any, data: bytes) -> _Pickled:
        if len(data) < LARGE:
            return _Pickled(value, data, b"", None)
        digest = sha256(data).digest()
        if digest not in self.shared:
            self.shared[digest] = self._earlier.get(digest) or Shared(data)
        return _Pickled(value, b"", digest, self.shared[digest])


_packers: WeakKeyDictionary[RunState, dict[int, Packer]] = WeakKeyDictionary()


def packer_of(step: Step) -> Packer:
    """Lookahead runs several steps at once. Of those that are over, only the latest is kept."""
    if (packers := _packers.get(step.run)) is None:
        packers = _packers[step.run] = {}
    packer = packers.get(id(step))
    if packer is None or packer.step() is not step:
        earlier = packers[next(reversed(packers))].shared if packers else {}
        for key, old in list(packers.items()):
            if (its_step := old.step()) is None or its_step.number < step.number:
                del packers[key]
        packer = packers[id(step)] = Packer(step, earlier)
    return packer


class PickledCall:
    """One call's pickles, and the shared values that they refer to."""

    def __init__(self, packer: Packer, label: str) -> None:
        self.packer = packer
        self.label = label
        self.keys: list[bytes] = []
        self.shared: list[Shared] = []

    def whole(self, path: str, value: Any) -> Packed:
        """For a value that is the same for every task of the step."""
        try:
            return self._packed(self.packer.once(value))
        except Exception as error:
            raise cannot_send(self.label, path, value, error) from error

    def split(self, path: str, value: Any, source: Any) -> Packed:
        """For one task's own bundle, whose containers may be copies of those in `source`."""
        places: dict[int, int] = {}
        try:
            for part, original in _parts(value, source):
                if (pickled := self.packer.once(original)).shared is not None:
                    places[id(part)] = self._place(pickled)
            data = dumps(value, refer=(lambda part: places.get(id(part))) if places else None)
        except Exception as error:
            raise cannot_send(self.label, path, value, error) from error
        if places:  # it refers to this call's places, so it is of no use to another
            return data
        return self._packed(self.packer.store(value, data))

    def _packed(self, pickled: _Pickled) -> Packed:
        return pickled.data if pickled.shared is None else self._place(pickled)

    def _place(self, pickled: _Pickled) -> int:
        assert pickled.shared is not None
        key = self.packer.id + pickled.digest
        if key not in self.keys:
            self.keys.append(key)
            self.shared.append(pickled.shared)
        return self.keys.index(key)


def _parts(bundle: Any, source: Any) -> Iterator[tuple[Any, Any]]:
    """The values in it that may be large, two levels deep, each with the one that it copies."""
    fields, originals = fields_of(bundle), fields_of(source)
    pairs = [(bundle, source)]
    if 0 < len(fields) <= _MOST_FIELDS:
        pairs = [(field, originals.get(name, MISSING)) for name, field in fields.items()]
    for field, original in pairs:
        for part in filter(_may_be_large, _open(field)):
            yield part, original if part is field and _is_copy(field, original) else part


def _open(value: Any) -> Any:
    if type(value) in (list, tuple, dict) and len(value) <= _FEW:
        return value.values() if type(value) is dict else value
    return (value,)


def _may_be_large(value: Any) -> bool:
    kind = type(value)
    return len(value) > LARGE // 4 if kind is str or kind is bytes else kind not in _SMALL


def _is_copy(field: Any, original: Any) -> bool:
    """An input schema may have coerced the items, and `1 == 1.0`, so this goes by identity."""
    if type(field) is not type(original) or not COPIERS[type(field)] or len(field) != len(original):
        return False
    if isinstance(field, set | bytearray):
        return bool(field == original)
    pairs = [(field, original)]
    if isinstance(field, dict):
        pairs.append((field.values(), original.values()))
    # A generator, since `map` would hold the GIL throughout.
    return all(same for left, right in pairs for same in map(operator.is_, left, right))


async def off_loop(size: int, work: Callable[[], Any]) -> Any:
    return work() if size < LARGE else await Job(work).result()
