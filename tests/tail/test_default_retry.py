"""Which errors a plain `RetryPolicy()` tries again, as real clients raise them."""

import asyncio
import errno
import socket
import urllib.request
from contextlib import asynccontextmanager

import httpx
import pytest

from bsp_async import NodeTimeoutError, RetryPolicy
from bsp_async._features.retry import backoff

from .kit import AT_ONCE, alone, attempt, raises


async def attempts_at(call):
    numbers = []

    async def work(state):
        numbers.append(attempt())
        await call(state)

    with pytest.raises(Exception) as caught:
        await alone(work, retry_policy=AT_ONCE).compile().ainvoke({})
    return len(numbers), caught.type


@asynccontextmanager
async def server():
    """Answers /503 with that status, /hang-up with nothing, and /silent never."""
    handlers = []

    async def answer(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            path = (await reader.readuntil(b"\r\n\r\n")).split()[1][1:]
            if path == b"silent":
                await reader.read()
            elif path.isdigit():
                writer.write(b"HTTP/1.1 %s X\r\ncontent-length: 0\r\n" % path)
                writer.write(b"connection: close\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listening:
        yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        await asyncio.gather(*handlers)


def fetches(url, read_timeout=20):
    async def fetch(state):
        timeout = httpx.Timeout(20, read=read_timeout)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=timeout) as client:
            (await client.get(url)).raise_for_status()

    return fetch


def opens(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch():
        try:
            opener.open(url).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise

    return lambda state: asyncio.to_thread(fetch)


@pytest.mark.parametrize("client", [fetches, opens])
async def test_http_408_429_and_5xx_are_retried_and_other_statuses_are_not(client):
    expected = {408: 3, 429: 3, 500: 3, 503: 3, 400: 1, 401: 1, 404: 1, 422: 1}
    async with server() as url:
        seen = {status: (await attempts_at(client(f"{url}/{status}")))[0] for status in expected}
    assert seen == expected


async def test_a_silent_server_and_one_that_hangs_up_are_retried():
    async with server() as url:
        assert await attempts_at(fetches(f"{url}/silent", 0.01)) == (3, httpx.ReadTimeout)
        assert await attempts_at(fetches(f"{url}/hang-up")) == (3, httpx.RemoteProtocolError)


async def test_a_refused_connection_is_retried():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert await attempts_at(fetches(url)) == (3, httpx.ConnectError)
        assert await attempts_at(opens(url)) == (3, urllib.error.URLError)


async def test_a_url_that_can_never_work_is_not_retried():
    assert await attempts_at(fetches("/no-scheme")) == (1, httpx.UnsupportedProtocol)


async def test_builtin_connection_errors_and_timeouts_are_retried():
    unreachable = OSError(errno.ENETUNREACH, "no route")
    for error in (
        ConnectionResetError(),
        TimeoutError(),
        unreachable,
        NodeTimeoutError("n", "run", 1, 1),
    ):
        assert await attempts_at(raises(error)) == (3, type(error))


async def test_programming_errors_are_never_retried():
    class Mine(Exception):
        pass

    kinds = ValueError, TypeError, KeyError, AttributeError, AssertionError, RuntimeError
    for kind in *kinds, FileNotFoundError, Exception, Mine:
        assert await attempts_at(raises(kind())) == (1, kind)


async def test_waits_grow_to_their_cap_and_jitter_is_proportional():
    steady = RetryPolicy(initial_interval=1, backoff_factor=3, max_interval=20, jitter=False)
    assert [backoff(steady, failures) for failures in (1, 2, 3, 4, 5000)] == [1, 3, 9, 20, 20]
    assert backoff(AT_ONCE, 5000) == 0
    waits = {backoff(RetryPolicy(initial_interval=0.01), 1) for _ in range(50)}
    assert len(waits) > 1
    assert all(0.005 <= wait <= 0.01 for wait in waits)
