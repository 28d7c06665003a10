"""One task's writes, merged before their barrier: for its routers, or to guess what follows it.

What validation makes of the writes is left on the outcome, and every later merge uses that. So a
router sees the very ids that are stored, and a plain field's validators run once.
"""

from __future__ import annotations

from contextlib import suppress

from .._state.built import built_from, has_plain_data
from .._state.channels import Channels
from .._types.errors import InvalidUpdateError
from .barrier import Values, merge, validate
from .outcome import Outcome, Validated, WriteBuffer


def preview(
    channels: Channels,
    values: Values,
    buffer: WriteBuffer,
    number: int,
    *,
    whole: bool,
) -> Values:
    """For a buffer of one outcome. Unless it is the `whole` step, it need not be valid alone."""
    merged = merge(channels, values, buffer, number)
    if channels.ephemeral:
        merged = channels.expire(merged, buffer.writes)
    if (validator := channels.validator) is None:
        return merged
    try:
        checked = validate(channels, values, buffer, number, merged.copy(), False, whole=whole)
    except InvalidUpdateError:
        if whole:
            raise
        return merged
    [outcome] = buffer.outcomes
    if outcome.validated is None:
        validated = outcome.validated = Validated({}, [])
        for name in buffer.writes.keys() & validator.names:
            is_plain, has_code = channels.reducers[name] is None, name in validator.with_own_code
            # Where the last write wins, this one may not be the field's next value.
            if is_plain and not validator.links_fields and name not in channels.unguarded:
                validated.values[name] = checked[name]
            # A plain field's own validators may expect the data, and never a record.
            if not (is_plain and has_code):
                may_move = has_code or (validator.may_edit and not is_plain)
                validated.built.extend(
                    built_from(merged[name], checked[name], (name,), may_move=may_move)
                )
    return checked


def settle(channels: Channels, values: Values, outcome: Outcome) -> None:
    """Validate now, for an outcome that will be merged more than once."""
    if channels.validator is not None and outcome.validated is None:
        with suppress(Exception):  # which is for the barrier to report
            preview(channels, values, WriteBuffer((outcome,)), 0, whole=False)


def settle_records(channels: Channels, values: Values, outcome: Outcome) -> None:
    """For an outcome that is to be saved. Only its records are saved with it."""
    if channels.validator is not None and any(has_plain_data(v) for _, v in outcome.writes):
        settle(channels, values, outcome)
