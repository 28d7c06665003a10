"""A node's `cache_policy`: turns its outcome into a result that any run can use, and back.

A result has the node's writes and its `Command`'s targets. It has nothing that came later: routers
and validators run again for a hit. It is not kept if the node did more than it shows:

- It edited a field deep inside, and handed that back in place of a write.
- It went on with a subgraph that an earlier run began, whose state may have been updated since.
- It may have been given what its tasks or `once` recorded in an earlier run, under another key.
- It wrote or sent an untracked field, which a hit could not make again.
- It names a message of its input, and a `key_func` hides whether another input has that message.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import uuid4

from ..._engine.execute.routing import follow
from ..._engine.outcome import Outcome
from ..._engine.run import Attempt, Perform
from ..._state.patches import Write
from ..._state.schema import ROOT
from ..._state.views import copy_value, fields_of
from ..._types.control import MISSING, Send
from ..._types.policies import CachePolicy
from ..._types.runtime import Managed
from ..replay_log import replay_log
from .core import KeyInput, cached, is_resumed, may_find_records
from .hook import Caching, Hit
from .keys import Unkeyable, key_of
from .live import untracked_names
from .message_ids import ids_in, is_generated, mentioned, rename, with_generated


class _Result(NamedTuple):
    """Kept as a plain tuple, so that a pickled entry does not name this class."""

    writes: list[Write]
    targets: list[str | Send]
    has_patch: bool
    has_goto: bool
    given_ids: dict[str, int]  # of the input's messages that it names, with their places
    added_ids: list[str]


def with_cache(policy: CachePolicy, owner: str, perform: Perform) -> Perform:
    async def remembered(attempt: Attempt) -> Outcome:
        run = attempt.step.run
        if run.find(Caching) is None:
            return await perform(attempt)
        given = _plain_input(attempt)
        ids = _generated_ids(attempt, given)
        # Under one `namespace`, a graph with other fields could not take the same writes. And a
        # node that returns its input writes all of a payload, but hands back the state.
        shape = sorted(run.program.channels.names), bool(attempt.task.origin)
        if policy.key_func is None:
            key_input = KeyInput([given], {}, {key: n for n, key in enumerate(ids)}, shape)
        else:
            key_input = KeyInput([_as_node_sees_it(attempt)], shape=shape)
        outcome: Outcome | None = None

        async def compute() -> Any:
            nonlocal outcome
            before, is_rerun = _reducer_keys(attempt), may_find_records(attempt)
            outcome = await perform(attempt)
            if (
                _was_edited(attempt, outcome.handed_back, before)
                or is_rerun
                or _went_on(attempt)
                or _gives_untracked(attempt, outcome)
            ):
                return MISSING
            result = _result_of(attempt, outcome, ids)
            return MISSING if policy.key_func and result.given_ids else tuple(result)

        value, _ = await cached(attempt, policy, owner, key_input, compute)
        return outcome or await _hit(attempt, _Result(*value), ids)

    return remembered


def _plain_input(attempt: Attempt) -> Any:
    """Before a schema makes an instance of it, which may add values from a clock."""
    step, task = attempt.step, attempt.task
    if task.origin:
        return task.arg
    shown = task.node.view.select(step.values)
    for name, managed in task.node.view.managed.items():
        shown[name] = step.remaining if managed is Managed.REMAINING_STEPS else step.remaining == 1
    return shown


def _as_node_sees_it(attempt: Attempt) -> Any:
    step, task = attempt.step, attempt.task
    if task.origin:
        return copy_value(task.arg)[0]
    return task.node.view.copy_for_node(step.values, step.remaining, task.node.label)[0]


def _generated_ids(attempt: Attempt, given: Any) -> list[str]:
    fields = sorted(fields_of(given).items(), key=lambda field: str(field[0]))
    found = ids_in([*fields, (ROOT, given)], attempt.step.run.program.channels.prepared)
    return list(filter(is_generated, found))


def _reducer_keys(attempt: Attempt) -> dict[str, str]:
    """A digest of each field that the node could hand back."""
    task, values, keys = attempt.task, attempt.step.values, {}
    if task.node.action is not None and not task.origin:
        for name in task.node.view.names:
            if attempt.step.run.program.channels.reducers[name]:
                with suppress(Unkeyable):
                    keys[name] = key_of(values.get(name), {})
    return keys


def _was_edited(attempt: Attempt, handed_back: Sequence[str], before: dict[str, str]) -> bool:
    after = _reducer_keys(attempt) if handed_back else {}
    return any(name not in before or before[name] != after.get(name) for name in handed_back)


def _went_on(attempt: Attempt) -> bool:
    return is_resumed(attempt) and (
        attempt.task.node.action is None or attempt.task_id in replay_log(attempt.step.run).calls
    )


def _gives_untracked(attempt: Attempt, outcome: Outcome) -> bool:
    names = untracked_names(attempt.step.run.program)
    given = (
        [dict(outcome.writes), *(fields_of(task.arg) for task in outcome.sends)] if names else []
    )
    return not all(map(names.isdisjoint, given))


def _ids_in_state(attempt: Attempt) -> set[str]:
    return set(ids_in(attempt.step.values.items(), attempt.step.run.program.channels.prepared))


def _result_of(attempt: Attempt, outcome: Outcome, ids: list[str]) -> _Result:
    writes = list(outcome.writes)
    targets: list[str | Send] = [task.node.name for task in outcome.goto]
    targets += [Send(task.node.name, task.arg, timeout=task.timeout) for task in outcome.sends]
    named = mentioned((writes, targets), ids) if ids else set()
    given_ids = {key: place for place, key in enumerate(ids) if key in named}
    if added_ids := ids_in(writes, attempt.step.run.program.channels.prepared):
        known = _ids_in_state(attempt) | named
        added_ids = [key for key in added_ids if key not in known]
    return _Result(writes, targets, outcome.has_patch, outcome.has_goto, given_ids, added_ids)


async def _hit(attempt: Attempt, result: _Result, ids: list[str]) -> Outcome:
    writes, targets = result.writes, result.targets
    new_ids = {key: ids[place] for key, place in result.given_ids.items()}
    new_ids |= {key: str(uuid4()) for key in result.added_ids if is_generated(key)}
    if new_ids:
        writes, targets = with_generated((writes, targets), new_ids)
    if chosen := {key for key in result.added_ids if not is_generated(key)}:
        taken = {key: str(uuid4()) for key in chosen & _ids_in_state(attempt)}
        rename(writes, attempt.step.run.program.channels.prepared, taken)
    outcome = Hit(attempt.task, writes)
    outcome.has_patch, outcome.has_goto = result.has_patch, result.has_goto
    if targets:
        await follow(attempt, outcome, targets, f"{attempt.task.node.label}'s cached goto")
        outcome.jumps = [*outcome.goto, *outcome.sends]
    return outcome
