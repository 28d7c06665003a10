"""The users of one contender's server. Each has a connection and a thread, so no thread is busy."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

import httpx

from benchmarks.harness import check_equal
from benchmarks.service.script import event, reply_tokens
from benchmarks.web.load import Load, Trial, request
from benchmarks.web.process import loaded

SHORTEST, LONGEST = 180, 220  # messages in a thread
_PER_TURN = 4
_FILLER = " ".join(["word"] * 45)

_threads = count()


class _User:
    """An iterator of requests, which notes the answer that each should get."""

    def __init__(self, expected: set[tuple[bytes, bytes]]) -> None:
        self._expected = expected
        self.thread, self.length = 0, 0

    def __next__(self) -> bytes:
        question = f"{self.thread}/{self.length} {_FILLER}"
        tokens = reply_tokens(question, self.length + _PER_TURN - 1)
        self._expected.add((b"200", "".join(map(event, tokens)).encode()))
        self.length += _PER_TURN
        return request(f"/threads/{self.thread}/chat", {"text": question})

    async def start_thread(self, client: httpx.AsyncClient, length: int) -> None:
        self.thread, self.length = next(_threads), length
        response = await client.put(f"/threads/{self.thread}", params={"messages": length})
        response.raise_for_status()


class Users:
    load: Load
    _client: httpx.AsyncClient
    _filler: httpx.AsyncClient

    def __init__(self, contender: str, size: int) -> None:
        self._contender = contender
        self._expected: set[tuple[bytes, bytes]] = set()
        self._users = [_User(self._expected) for _ in range(size)]

    @asynccontextmanager
    async def served(self, dsn: str, heap: str) -> AsyncIterator[None]:
        """Another replica fills new threads, so every collection of the first falls in a trial."""
        server = partial(loaded, "benchmarks.service.server", [self._contender, dsn, heap])
        async with (
            server(self._users) as (self.load, self._client),
            server([]) as (_, self._filler),
        ):
            lengths = range(SHORTEST, LONGEST, _PER_TURN)
            for number, user in enumerate(self._users):
                await user.start_thread(self._filler, lengths[number % len(lengths)])
            yield

    async def checked(self, sending: Awaitable[Trial]) -> tuple[Trial, float]:
        """The trial and the server's CPU time. Then threads that have grown long are replaced."""
        before = await self._cpu()
        trial = await sending
        cpu = await self._cpu() - before
        missing, wrong = self._expected - trial.answers, trial.answers - self._expected
        check_equal({"The script": missing, self._contender: wrong})
        self._expected.clear()
        for user in self._users:
            if user.length >= LONGEST:
                await user.start_thread(self._filler, SHORTEST)
        return trial, cpu

    async def _cpu(self) -> float:
        return (await self._client.post("/cpu")).json()
