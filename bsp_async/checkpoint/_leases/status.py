"""A thread's status, from its row and its lease.

A thread with a live holder is "running". Its *resting* status is what it is once that holder is
gone, and recovery takes only threads that rest as "stopped". The built-in stores keep it so:

- A claim leaves it alone. So a lease that wrote nothing, as of a killed prune, changes nothing.
- Each write stores it, in the same transaction as the rows. So no crash falls between the two.
- "stopped" with a cancel request is stored as "cancelled", since the next claim clears the request.

The public contract asks less of a store: any thread whose holder is gone reads as "stopped". For
such a store the journal keeps the true status in a record, which recovery reads first.
"""

from __future__ import annotations

from .._rows import ThreadRow, ThreadStatus
from . import holder


class RestingRow(ThreadRow):
    """From a built-in store: `status` holds even while there is a token.

    It is told by its class, so that it still counts after a user's saver has passed it on.
    """

    __slots__ = ()


def resting_status(row: ThreadRow) -> ThreadStatus:
    is_exact = row.token is None or isinstance(row, RestingRow)
    return (row.status if is_exact else None) or "stopped"


def status_of(row: ThreadRow) -> ThreadStatus:
    is_gone = row.token is None or row.lapsed or holder.is_dead(row.holder or "", row.token)
    return resting_status(row) if is_gone else "running"
