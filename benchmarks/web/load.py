"""Open-loop HTTP load: requests arrive at random whether or not earlier ones were answered.

A latency counts from when its request was due, so a server cannot hide a stall by slowing us.
The client is bare sockets, since one core must outrun the server twice over.
"""

import asyncio
import json
import math
import random
from collections import deque
from dataclasses import dataclass, field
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


class _Connection(asyncio.Protocol):
    def __init__(self, on_answer) -> None:
        self._on_answer = on_answer
        self._received = b""
        self.due = 0.0

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, _, body = self._received.partition(b"\r\n\r\n")
        if body and len(body) == int(head.partition(b"content-length:")[2].partition(b"\r")[0]):
            self._received = b""
            self._on_answer(self, head[9:12], body)


class Load:
    """A pool of kept-alive connections to one server."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._all: list[_Connection] = []
        self._idle: list[_Connection] = []
        self._backlog: deque[float] = deque()
        self._trial = Trial(0)

    async def connect(self, port: int, count: int) -> None:
        loop = asyncio.get_running_loop()
        for _ in range(count):
            made = await loop.create_connection(
                lambda: _Connection(self._answer), "127.0.0.1", port
            )
            self._all.append(made[1])
        self._idle = list(self._all)

    def close(self) -> None:
        for connection in self._all:
            connection.transport.abort()

    async def offer(self, rate: float, seconds: float) -> Trial:
        trial = self._trial = Trial(rate)
        gap = random.Random(rate).expovariate
        due = perf_counter()
        end = due + seconds
        while due < end:
            now = perf_counter()
            while due <= now and due < end:
                self._backlog.append(due)
                due += gap(rate)
            self._send()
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
        spare, self._idle = self._idle[width:], self._idle[:width]
        self._backlog.extend([started := perf_counter()] * count)
        self._send()
        await self._settled(len(self._all) - len(spare))
        self._idle += spare
        trial.rate = count / (perf_counter() - started)
        return trial

    async def _settled(self, connections: int | None = None) -> None:
        async with asyncio.timeout(120):
            while len(self._idle) < (connections or len(self._all)):
                await asyncio.sleep(0.005)

    def _send(self) -> None:
        while self._backlog and self._idle:
            connection = self._idle.pop()
            connection.due = self._backlog.popleft()
            connection.transport.write(self._payload)

    def _answer(self, connection: _Connection, status: bytes, body: bytes) -> None:
        if status == b"503":
            self._trial.shed += 1
        else:
            self._trial.accepted.append(perf_counter() - connection.due)
            self._trial.answers.add((status, body))
        self._idle.append(connection)
        self._send()
