"""Real clients' errors: which are retried, after how long, and that an executor changes nothing."""

import asyncio
import json
import pickle
import ssl
import time
from concurrent.futures import Future
from email.utils import formatdate
from functools import partial
from inspect import iscoroutinefunction
from types import SimpleNamespace

import asyncpg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import exceptions as langchain

from bsp_async import RetryPolicy
from bsp_async._features import retry
from bsp_async._types.transient import is_transient, retry_after

from . import clients
from .kit import alone, raises

TWICE = RetryPolicy(initial_interval=0.001, max_attempts=2, max_interval=60, jitter=False)
PLAIN = [clients.with_urllib, clients.with_httpx, clients.with_requests, clients.with_aiohttp]
EVERY = [*PLAIN, clients.with_openai, clients.with_anthropic, clients.with_botocore]


@pytest.fixture(autouse=True)
def nothing_leaks():
    """These tests are sync, so that each runs once and not for each kind of loop."""


@pytest.fixture(scope="module")
def mock():
    with clients.http_mock() as mock:
        yield mock


class Pickling:
    """An executor whose calls and errors are pickled, but which needs no process."""

    def submit(self, fn, /, *args):
        future = Future()
        future.set_result(fn(*args))
        return future


def fail(node, executor=None, policy=TWICE):
    """The waits between the node's attempts, which are not really waited, and its last error."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    graph = alone(node, retry_policy=policy, executor=executor).compile()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Exception) as caught:
        patch.setattr(retry, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
        graph.invoke({})
    return waits, caught.value


def calling(client, *args):
    async def call(state):
        await client(*args)

    return call if iscoroutinefunction(client) else lambda state: client(*args)


def waits_of(node):
    """They are the same across an executor, and so is the error's class."""
    (waits, error), (far_waits, far_error) = fail(node), fail(node, Pickling())
    assert (far_waits, type(far_error)) == (waits, type(error)), far_error
    assert str(far_error)[:18] == str(error)[:18]  # further on, some hold an object's address
    assert repr(far_error)
    return waits


def is_retried(client, *args):
    return bool(waits_of(calling(client, *args)))


@pytest.mark.parametrize("client", EVERY)
def test_a_status_decides_and_retry_after_is_honoured(mock, client):
    for status, waits in {429: [7], 503: [7], 400: [], 401: []}.items():
        assert waits_of(calling(client, mock.reply(status, headers={"retry-AFTER": 7}))) == waits


@pytest.mark.parametrize("client", EVERY)
def test_a_connection_that_is_refused_dropped_or_cut_short_is_retried(mock, client):
    for url in mock.refused, mock.hang_up, mock.stream_cut_short():
        assert is_retried(client, url)
    if client is not clients.with_botocore:  # whose event streams take this for their end
        assert is_retried(client, mock.cut_short())


def test_a_client_that_has_spent_its_own_retries_is_retried(mock):
    assert is_retried(clients.with_requests_retrying, mock.reply(503))


def from_response(error):
    return error.response.status_code, error.response.headers, error.response.content


def from_botocore(error):
    about = error.response["ResponseMetadata"]
    body = json.dumps({"message": error.response["Error"]["Message"]}).encode()
    return about["HTTPStatusCode"], about["HTTPHeaders"], body


READERS = {
    clients.with_urllib: lambda error: (error.code, error.headers, error.read()),
    clients.with_aiohttp: lambda error: (error.status, error.headers, None),  # it keeps no body
    clients.with_botocore: from_botocore,
}


@pytest.mark.parametrize("client", [*EVERY, clients.with_requests_streaming])
def test_status_headers_and_body_cross_an_executor(mock, client):
    url = mock.reply(429, {"message": "slow"}, {"X-Id": "7"})
    _, error = fail(calling(client, url), Pickling())
    status, headers, body = READERS.get(client, from_response)(error)
    expected = None if client is clients.with_aiohttp else b'{"message": "slow"}'
    assert (status, headers["x-id"], body) == (429, "7", expected)


@pytest.mark.parametrize("client", [clients.with_urllib, clients.with_requests_streaming])
def test_an_error_crosses_although_its_body_never_ends(mock, client, monkeypatch):
    monkeypatch.setattr("bsp_async.executors._errors._BODY_WAIT", 0.02)
    for url in mock.cut_short(503), f"{mock.cut_short(503)}/stall":
        waits, error = fail(calling(client, url), Pickling())
        assert (len(waits), READERS.get(client, from_response)(error)[0]) == (1, 503)


def test_an_error_that_was_read_and_closed_crosses_too(mock):
    def node(state):
        try:
            clients.with_urllib(mock.reply(503))
        except OSError as error:
            with error:
                error.read()
            raise

    assert waits_of(node)


def test_an_error_that_holds_a_tls_context_or_redirects_is_retried(mock):
    async def with_own_context(url):
        await clients.with_aiohttp(url, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    assert is_retried(with_own_context, mock.refused.replace("http", "https"))
    assert is_retried(clients.with_aiohttp, mock.reply(302, headers={"Location": mock.reply(503)}))


def test_an_error_in_an_openai_stream_goes_by_its_type_or_code(mock):
    for error, expected in [
        ({"type": "server_error", "code": None}, True),
        ({"type": "tokens", "code": "rate_limit_exceeded"}, True),
        ({"code": 502}, True),  # as compatible servers put it
        ({"code": 400}, False),
        ({"type": "invalid_request_error", "code": "context_length_exceeded"}, False),
        ({"type": "insufficient_quota"}, False),
    ]:
        assert is_retried(clients.with_openai, mock.event(error)) == expected, error


def test_an_error_in_an_anthropic_stream_goes_by_its_type(mock):
    passing = ["overloaded_error", "api_error", "rate_limit_error", "timeout_error"]
    for kind in *passing, "invalid_request_error", "authentication_error", "billing_error":
        assert is_retried(clients.with_anthropic, mock.event({"type": kind})) == (kind in passing)


def test_a_refusal_is_not_retried_whatever_its_body_calls_it(mock):
    assert not is_retried(clients.with_openai, mock.reply(400, {"error": {"type": "api_error"}}))


def test_a_spent_quota_is_not_retried_although_it_is_a_429(mock):
    spent = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    assert not is_retried(clients.with_anthropic, mock.reply(429, {"error": spent}))
    spent = {"type": "insufficient_quota", "code": "insufficient_quota"}
    assert not is_retried(clients.with_openai, mock.reply(429, {"error": spent}))
    spent = mock.aws_error(429, "ServiceQuotaExceededException")
    assert not is_retried(clients.with_botocore, spent)


def test_aws_errors_go_by_their_code(mock):
    for url, expected in [
        (mock.aws_error(400, "ThrottlingException"), True),
        (mock.aws_error(400, "ValidationException"), False),
        (mock.aws_error(409, "LimitExceeded"), False),
        (mock.aws_error(403, "AccessDeniedException"), False),
        (mock.aws_event(b"throttlingException"), True),
        (mock.aws_event(b"modelStreamErrorException"), True),
        (mock.aws_event(b"validationException"), False),
    ]:
        assert is_retried(clients.with_botocore, url) == expected


@pytest.mark.parametrize(
    "client", [clients.with_grpc, clients.with_grpc_stream, clients.with_grpc_aio]
)
def test_grpc_errors_go_by_their_status(client):
    passing = ["UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED"]
    with clients.grpc_mock() as address:
        for status in *passing, "UNAUTHENTICATED", "INVALID_ARGUMENT", "UNKNOWN":
            assert is_retried(client, address, status) == (status in passing), status
        _, error = fail(calling(client, address, "NOT_FOUND"), Pickling())
    assert (error.code().name, error.details()) == ("NOT_FOUND", "as asked")
    assert list(error.trailing_metadata()) == [("why", "asked")]


async def with_asyncpg(dsn, script):
    async with (
        asyncpg.create_pool(dsn, min_size=1) as pool,
        pool.acquire() as connection,
        connection.transaction(),
    ):
        await connection.execute(script)


def test_postgres_errors_go_by_their_sqlstate(postgres_dsn):
    for script, expected in [
        ("SELECT pg_terminate_backend(pg_backend_pid())", True),
        ("SET statement_timeout = 1; SELECT pg_sleep(60)", True),
        ("DO $$ BEGIN RAISE serialization_failure; END $$", True),
        ("DO $$ BEGIN RAISE deadlock_detected; END $$", True),
        ("DO $$ BEGIN RAISE too_many_connections; END $$", True),
        ("CREATE TABLE t (n int UNIQUE); INSERT INTO t VALUES (1), (1)", False),
        ("SELECT * FROM missing", False),
    ]:
        assert is_retried(with_asyncpg, postgres_dsn, script) == expected, script
    assert not is_retried(with_asyncpg, postgres_dsn.replace("postgres@", "nobody@"), "")


def test_langchain_says_what_is_retryable():
    assert waits_of(raises(langchain.ModelRateLimitError()))
    assert waits_of(raises(langchain.ModelConnectionError()))
    assert not waits_of(raises(langchain.ModelAuthenticationError()))
    assert not waits_of(raises(langchain.ContextOverflowError()))


def in_a_task_group(*urls):
    async def node(state):
        errors = await asyncio.gather(*map(clients.with_aiohttp, urls), return_exceptions=True)
        raise ExceptionGroup("outer", [ExceptionGroup("inner", errors), TimeoutError()])

    return node


def test_a_group_is_retried_if_all_its_errors_are_and_waits_for_the_longest(mock):
    soon, late = (mock.reply(429, headers={"Retry-After": seconds}) for seconds in (2, 9))
    assert waits_of(in_a_task_group(soon, late, mock.hang_up)) == [9]
    assert waits_of(in_a_task_group(soon, mock.reply(401), late)) == []


def test_retry_after_lengthens_a_wait_up_to_max_interval(mock):
    def wait(value, name="Retry-After", policy=TWICE):
        url = mock.reply(503, headers={name: value})
        return fail(calling(clients.with_urllib, url), policy=policy)[0][0]

    assert [wait(value) for value in ("2.5", " 30 ", 61, "9" * 400)] == [2.5, 30, 60, 60]
    assert wait(1500, "retry-after-ms") == 1.5
    assert wait(5, policy=TWICE._replace(jitter=True)) == 5
    assert wait(5, policy=TWICE._replace(initial_interval=8)) == 8
    past, impossible = "Sun, 06 Nov 1994 08:49:37 GMT", f"Sun, 06 Nov {'9' * 30} 08:49:37 GMT"
    for value in 0, -5, "", "soon", "nan", "inf", "1_0", "²", past, impossible:
        assert wait(value) == TWICE.initial_interval, value


def test_retry_after_may_be_a_date_in_any_of_https_forms(mock, monkeypatch):
    now = 2_000_000_000
    then = time.gmtime(now + 40)
    monkeypatch.setattr("bsp_async._types.transient.time", SimpleNamespace(time=lambda: now))
    old_forms = time.strftime("%A, %d-%b-%y %H:%M:%S GMT", then), time.asctime(then)
    for date in formatdate(now + 40, usegmt=True), *old_forms:
        url = mock.reply(429, headers={"Retry-After": date})
        assert waits_of(calling(clients.with_urllib, url)) == [40]


def test_retry_after_is_found_behind_an_error_of_the_users_own(mock):
    def node(state):
        try:
            clients.with_requests(mock.reply(429, headers={"Retry-After": 4}))
        except OSError as error:
            raise LookupError from error

    assert fail(node, policy=TWICE._replace(retry_on=LookupError))[0] == [4]


def test_the_rule_is_found_under_the_name_that_the_first_release_pickled():
    assert pickle.loads(b"cbsp_async._policies\nis_transient\n.") is RetryPolicy().retry_on


class Hostile:
    def __getattr__(self, name):
        raise KeyError(name)


NAMES = ["status", "status_code", "response", "headers", "body", "reason", "sqlstate", "error"]
NAMES += ["is_retryable", "type", "code", "details", "Error", "ResponseMetadata", "retry-after"]
attributes = partial(st.dictionaries, st.sampled_from(NAMES), max_size=4)
awkward = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.builds(Hostile),
    lambda inner: (
        st.lists(inner) | attributes(inner) | attributes(inner).map(lambda d: SimpleNamespace(**d))
    ),
    max_leaves=6,
)


@settings(database=None, deadline=None, max_examples=50)
@given(attributes(awkward))
def test_no_attribute_of_an_error_makes_the_rule_fail(held):
    error = OSError()
    vars(error).update({"reason": error} | held)
    error.__cause__ = error
    assert is_transient(error) in (True, False)
    assert retry_after(error) >= 0
