"""Open-loop HTTP load: requests arrive at random whether or not earlier ones were answered.

A latency counts from when its request was due, so a server cannot hide a stall by slowing us.
The client is bare sockets, since one core must outrun the server twice over.
"""

import asyncio
import json
import math
import random
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter

from benchmarks.harness import percentile

_GIVE_UP_SECONDS = 1.0  # this far behind, the rate has failed and need not go on


def request(path: str, body: object, *headers: str) -> bytes:
    data = json.dumps(body)
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", "Content-Type: application/json"]
    return "\r\n".join([*lines, *headers, f"Content-Length: {len(data)}", "", data]).encode()


@dataclass
class Trial:
    rate: float
    accepted: list[float] = field(default_factory=list)  # latencies
    shed: int = 0
    unsent: int = 0
    answers: set[tuple[bytes, bytes]] = field(default_factory=set)  # (status, body)

    @property
    def p99(self) -> float:
        """Of all requests: one that was refused or never sent counts as endless."""
        return percentile(self.accepted + [math.inf] * (self.shed + self.unsent), 0.99)


def _whole_body(head: bytes, received: bytes) -> bytes | None:
    """None until all of it has come."""
    if length := head.partition(b"content-length:")[2].partition(b"\r")[0]:
        return received if len(received) == int(length) else None
    if not received.endswith(b"\r\n0\r\n\r\n"):
        return None
    return b"".join(received.split(b"\r\n")[1::2])  # sizes and chunks. No chunk has a CRLF.


class _Connection(asyncio.Protocol):
    def __init__(self, requests: Iterator[bytes], on_answer) -> None:
        self.requests, self._on_answer = requests, on_answer
        self._received = b""
        self.due = 0.0

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, _, rest = self._received.partition(b"\r\n\r\n")
        if rest and (body := _whole_body(head, rest)) is not None:
            self._received = b""
            self._on_answer(self, head[9:12], body)


class Load:
    """Kept-alive connections to one server. The one that has been idle longest sends next."""

    def __init__(self) -> None:
        self._all: list[_Connection] = []
        self._idle: list[_Connection] = []
        self._backlog: deque[float] = deque()
        self._width = math.inf  # the most requests in flight
        self._trial = Trial(0)
        self._dice = random.Random(0)

    async def connect(self, port: int, clients: Iterable[Iterator[bytes]]) -> None:
        """Each client is the requests of one connection, which sends one at a time."""
        loop = asyncio.get_running_loop()
        for requests in clients:
            connection = partial(_Connection, requests, self._answer)
            self._all.append((await loop.create_connection(connection, "127.0.0.1", port))[1])
        self._idle = list(self._all)

    def close(self) -> None:
        for connection in self._all:
            connection.transport.abort()

    async def offer(self, rate: float, seconds: float, longest_idle: float = math.inf) -> Trial:
        """An idle server has no queue to work off, so `longest_idle` saves time at low rates."""
        trial = self._trial = Trial(rate)
        gap = self._dice.expovariate
        due = perf_counter()
        end = due + seconds
        while due < end:
            now = perf_counter()
            while due <= now and due < end:
                self._backlog.append(due)
                due += gap(rate)
            self._send()
            if len(self._idle) == len(self._all):
                due = min(due, now + longest_idle)
            if self._backlog and now - self._backlog[0] > _GIVE_UP_SECONDS:
                trial.unsent = len(self._backlog) + round((end - due) * rate)
                self._backlog.clear()
                break
            await asyncio.sleep(0.001)
        await self._settled()
        return trial

    async def burst(self, count: int, width: int) -> Trial:
        """`count` requests, `width` at a time: a warm-up, and a first guess at the highest rate."""
        trial = self._trial = Trial(0)
        self._width = width
        self._backlog.extend([started := perf_counter()] * count)
        self._send()
        await self._settled()
        self._width = math.inf
        trial.rate = count / (perf_counter() - started)
        return trial

    async def _settled(self) -> None:
        async with asyncio.timeout(120):
            while len(self._idle) < len(self._all):
                await asyncio.sleep(0.005)

    def _send(self) -> None:
        while self._backlog and self._idle and len(self._all) - len(self._idle) < self._width:
            connection = self._idle.pop(0)
            connection.due = self._backlog.popleft()
            connection.transport.write(next(connection.requests))

    def _answer(self, connection: _Connection, status: bytes, body: bytes) -> None:
        if status == b"503":
            self._trial.shed += 1
        else:
            self._trial.accepted.append(perf_counter() - connection.due)
            self._trial.answers.add((status, body))
        self._idle.append(connection)
        self._send()
