"""Tells Postgres's errors apart: which may pass, and what each means for the user."""

from __future__ import annotations

from ssl import SSLCertVerificationError

import asyncpg  # type: ignore[import-untyped]

from ..._types.errors import CheckpointError
from .url import HOW_TO_WRITE

READ_ONLY = "25006"
_DISCONNECTED = ("08", "57P")  # a connection's fault, or a shutdown
# Also a conflict, too many clients, a lock timeout, and a primary that became a standby.
_PASSING = (*_DISCONNECTED, "40", "53300", "55P03", READ_ONLY)
_OF_LOGIN = ("28", "3D")

_NO_STATEMENT_CACHE = (
    "Behind pgbouncer, create the pool with statement_cache_size=0, or pass a DSN."
)
_ADVICE = {
    "08P01": "The server or its pooler refused the connection. Check the user, the password, the "
    "database and the settings in the DSN.",
    READ_ONLY: "It is read-only, as a standby is. Point the DSN at the primary, or list every host "
    "and add target_session_attrs=read-write.",
    "26000": _NO_STATEMENT_CACHE,
    "28000": "The server does not let this user in. Check the user in the DSN, and pg_hba.conf.",
    "28P01": "Password authentication failed. Check the user and the password in the DSN.",
    "3D000": "Create the database, or correct the DSN.",
    "42501": "The role needs rights on the bsp_ tables, and CREATE on the schema to make them.",
    "42P05": _NO_STATEMENT_CACHE,
    "53100": "Its disk is full. Free some space and continue the thread.",
    "53300": "It has too many connections. Lower pool_size, or raise max_connections.",
    "55P03": "Another session held a lock past lock_timeout at every try. Find it in "
    "pg_stat_activity, and end its transaction.",
    "57014": "A statement passed statement_timeout, or was cancelled. Raise that for this role, "
    "or find what slows the server.",
}
_UNTRUSTED = (
    "Its certificate could not be verified. Name its authority's file in the DSN with "
    "sslrootcert=. That is needed for channel_binding=require too."
)
_UNREACHED = (
    "Check the server and the DSN, then continue the thread. To wait longer for a restart, raise "
    "the saver's timeout."
)


class Unreachable(CheckpointError):
    """The fault lies with the store as a whole, and not with one request."""


def code_of(error: BaseException) -> str:
    return str(getattr(error, "sqlstate", None) or "")


def is_refusal(error: BaseException) -> bool:
    """Whether the server itself turned the request down, and so has not carried it out."""
    return isinstance(error, asyncpg.PostgresError) and not code_of(error).startswith(_DISCONNECTED)


def is_passing(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return code_of(error).startswith(_PASSING)
    if isinstance(error, ValueError):  # a malformed DSN, or a certificate that is not trusted
        return False
    if isinstance(error, asyncpg.InterfaceError):
        return "pool is clos" not in str(error)
    return isinstance(error, OSError | asyncpg.InternalClientError)


def explain(error: Exception, *, is_set_up: bool, guards_password: bool) -> CheckpointError:
    """With `guards_password`, nothing of `error` is passed on, since it may quote the DSN."""
    code = code_of(error)
    advice = _UNTRUSTED if isinstance(error, SSLCertVerificationError) else _ADVICE.get(code, "")
    if isinstance(error, FileNotFoundError):
        advice = "The server's socket is missing, or a file that sslrootcert or sslcert names."
    elif isinstance(error, asyncpg.ClientConfigurationError) and not guards_password:
        advice = "Correct the DSN."
    elif isinstance(error, ValueError) and not (advice or is_set_up):
        return Unreachable(f"The DSN cannot be read, or has a bad parameter. {HOW_TO_WRITE}")
    is_withheld = guards_password or code == "28P01"  # that names the user, often the password too
    if isinstance(error, TimeoutError):
        reason = "no answer: a dead link, or a lock that another session holds"
    elif is_withheld:
        reason = type(error).__name__
    else:
        reason = str(error).partition("\n")[0].rstrip(".")  # the detail may quote saved values
    if is_passing(error) and not advice:
        message = f"Postgres is out of reach ({reason}). {_UNREACHED}"
    else:
        message = f"Postgres cannot be used: {reason}. {advice}".strip()
    if guards_password:
        message += f" The server's words are left out, as they may quote the DSN. {HOW_TO_WRITE}"
    is_of_one_request = is_set_up and not (is_passing(error) or code.startswith(_OF_LOGIN))
    explained = CheckpointError(message) if is_of_one_request else Unreachable(message)
    explained.__cause__ = None if is_withheld else error
    return explained
