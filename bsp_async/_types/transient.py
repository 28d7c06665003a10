"""What an error says about trying again: whether it may help, and how long to wait first.

No client library is imported to ask. One that raised an error is loaded already, and the rest is
read from attributes, which may hold anything.
"""

from __future__ import annotations

import errno
import re
import sys
import time
from collections.abc import Iterator
from datetime import UTC
from typing import Any

# These libraries' network errors derive from neither ConnectionError nor TimeoutError.
_HTTPX = ("TimeoutException", "NetworkError", "RemoteProtocolError")
_NETWORK_ERRORS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"),
    "urllib3.exceptions": ("ProtocolError", "TimeoutError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "openai": ("APIConnectionError",),
    "anthropic": ("APIConnectionError",),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "asyncio": ("IncompleteReadError",),
    "http.client": ("IncompleteRead",),
    "urllib.error": ("ContentTooShortError",),
    "socket": ("gaierror",),
    "ssl": ("SSLEOFError",),
}
_UNREACHABLE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)

# These come as a 429, but last until somebody pays.
_SPENT_QUOTA = re.compile(
    r"insufficient_quota|billing_not_active|credit_balance_exhausted"
    r"|\w+_spend_limit_(reached|exceeded)|ServiceQuotaExceededException"
)
# OpenAI's and Anthropic's names for a 408, 429 or 5xx, and the numbers that others put there.
_STREAM_CODES = re.compile(
    r"(server|api|overloaded|timeout|rate_limit|service_unavailable)_error|rate_limit_exceeded"
    r"|server_is_overloaded|408|429|5\d\d"
)
# AWS throttles with a 400, and in a stream its codes start in lower case.
_AWS_CODES = re.compile(
    r"(\w*Throttl(ed|ing)|TooManyRequests|SlowDown|(Request|Bandwidth)LimitExceeded"
    r"|ProvisionedThroughputExceeded|TransactionInProgress|PriorRequestNotComplete|RequestTimeout"
    r"|InternalServer|ServiceUnavailable|ModelStreamError|ModelTimeout)(Exception)?"
    r"|LimitExceededException",
    re.IGNORECASE,
)
_GRPC_STATUSES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED")
_SQLSTATES = (
    *("08000", "08001", "08003", "08004", "08006"),  # the connection failed
    *("40001", "40P01"),  # the transaction lost to another
    *("53300", "57P01", "57P02", "57P03"),  # the server is full, or is stopping or starting
    *("25P03", "55P03", "57014", "57P05"),  # one of its timeouts
)
# asyncpg has no class for a connection that died between two statements, or in a transaction.
_ASYNCPG_LOST = re.compile(r"connection (is closed|has been released back to the pool)")


def is_transient(error: Exception) -> bool:
    """Whether the same call may succeed later: the default `retry_on`."""
    if isinstance(error, ExceptionGroup):
        return all(map(is_transient, error.exceptions))
    codes = _error_codes(error)
    if any(map(_SPENT_QUOTA.fullmatch, codes)):
        return False
    if isinstance(verdict := read_path(error, "is_retryable"), bool):  # LangChain's
        return verdict
    if _is_network_error(error) or any(map(_AWS_CODES.fullmatch, codes)):
        return True
    if (status := http_status(error)) >= 300:
        return status in (408, 429) or 500 <= status < 600
    if is_a(error, "grpc", "RpcError") and callable(code := read_path(error, "code")):
        return read_path(code(), "name") in _GRPC_STATUSES
    if is_a(error, "asyncpg", "InterfaceError"):
        return bool(_ASYNCPG_LOST.search(str(error)))
    if isinstance(sqlstate := read_path(error, "sqlstate"), str):
        return sqlstate in _SQLSTATES
    return any(map(_STREAM_CODES.fullmatch, codes))  # the status was sent before the error came


def _is_network_error(error: Exception) -> bool:
    is_wrapper = isinstance(error, OSError) or is_a(error, "urllib3.exceptions", "MaxRetryError")
    reason = (
        read_path(error, "reason") if is_wrapper else None
    )  # as urllib wraps the socket's error
    return any(
        isinstance(found, ConnectionError | TimeoutError)
        or (isinstance(found, OSError) and found.errno in _UNREACHABLE)
        or any(is_a(found, module, *names) for module, names in _NETWORK_ERRORS.items())
        for found in (error, reason)
    )


def http_status(error: object) -> int:
    """Of an error or a response. 0 if it has none."""
    holders = error, read_path(error, "response")
    found = [read_path(holder, name) for holder in holders for name in ("status_code", "status")]
    found.append(read_path(error, "response", "ResponseMetadata", "HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int)), 0)


def _error_codes(error: Exception) -> list[str]:
    """What the service calls the error. Anthropic's client keeps the whole body, OpenAI's part."""
    found = [read_path(error, "response", "Error", "Code")]
    for part in read_path(error, "body"), read_path(error, "body", "error"):
        found += (
            read_path(part, "type"),
            read_path(part, "code"),
            read_path(part, "details", "error_code"),
        )
    return [str(code) for code in found if isinstance(code, str | int)]


def retry_after(error: BaseException) -> float:
    """The longest wait, in seconds, that the error, its group or its causes ask for, or else 0."""
    errors, longest = [error], 0.0
    seen = {id(error)}
    for found in errors:
        longest = max([longest, *_waits_asked(found)])
        members = found.exceptions if isinstance(found, BaseExceptionGroup) else ()
        for inner in *members, found.__cause__:
            if inner is not None and id(inner) not in seen:
                seen.add(id(inner))
                errors.append(inner)
    return longest


def _waits_asked(error: BaseException) -> Iterator[float]:
    for headers in (
        read_path(error, "headers"),
        read_path(error, "response", "headers"),
        read_path(error, "response", "ResponseMetadata", "HTTPHeaders"),
    ):
        try:
            values = {name.lower(): str(value).strip() for name, value in headers.items()}
        except Exception:  # they are no headers
            continue
        if _is_number(milliseconds := values.get("retry-after-ms", "")):  # OpenAI's and Azure's
            yield float(milliseconds) / 1000
        elif value := values.get("retry-after"):
            yield float(value) if _is_number(value) else _seconds_until(value)


def _is_number(text: str) -> bool:
    return text.isascii() and text.replace(".", "", 1).isdigit()


def _seconds_until(http_date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        date = parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return 0
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()


def is_a(error: object, module: str, *names: str) -> bool:
    return any(isinstance(error, getattr(sys.modules.get(module), name, ())) for name in names)


def read_path(value: Any, *path: str) -> Any:
    """What lies at a path of attributes or dict keys, or None."""
    try:
        for name in path:
            value = value[name] if isinstance(value, dict) else getattr(value, name)
    except Exception:  # a property may raise anything, which must not hide the node's error
        return None
    return value
