"""The highest request rate that each handler keeps up with, and the router at twice that."""

import json
import math
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from itertools import repeat

import httpx

from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    check_equal,
    format_seconds,
    percentile,
    print_table,
    verdict,
)
from benchmarks.web.load import Load, Trial, request
from benchmarks.web.process import loaded
from benchmarks.web.server import GATHER, REQUEST, ROUTER, RUN_SECONDS, VALUES

P99_LIMIT = 0.050
_CONNECTIONS = 200
_WARM_UP_WIDTH = 24


class Contender:
    """Bisects for the highest rate. A rate that fails gets a second try, in case it was noise."""

    def __init__(self, name: str, load: Load, client: httpx.AsyncClient) -> None:
        self.name, self.load, self._client = name, load, client
        self.best: Trial | None = None
        self.cpu_per_request = self._low = self._high = 0.0

    async def warm_up(self, count: int) -> None:
        self.check(await self.load.burst(count // 4, _WARM_UP_WIDTH))
        before = await self._cpu()
        self.check(await self.load.burst(count, _WARM_UP_WIDTH))
        self.cpu_per_request = (await self._cpu() - before) / count
        self._high = 1.2 / self.cpu_per_request  # one core can do no more

    async def try_next_rate(self, seconds: float) -> None:
        rate = (self._low + self._high) / 2
        for _ in range(2):
            trial = self.check(await self.load.offer(rate, seconds))
            if trial.p99 < P99_LIMIT:
                self._low, self.best = rate, trial
                return
        self._high = rate

    @property
    def rate(self) -> float:
        return self._low

    def check(self, trial: Trial) -> Trial:
        for status, body in trial.answers:
            answer = status, json.loads(body).get("values")
            check_equal({"the expected answer": (b"200", VALUES), self.name: answer})
        return trial

    async def _cpu(self) -> float:
        return (await self._client.post("/cpu")).json()


@asynccontextmanager
async def _serving(name: str, *arguments: str):
    clients = [repeat(request("/runs", REQUEST))] * _CONNECTIONS
    async with loaded("benchmarks.web.server", [name, *arguments], clients) as (load, client):
        yield Contender(name, load, client)


async def report(quick: bool) -> None:
    seconds, rounds = (0.2, 2) if quick else (1.0, 6)
    async with AsyncExitStack() as stack:
        names = (GATHER, OURS, LANGGRAPH, ROUTER)
        contenders = {name: await stack.enter_async_context(_serving(name)) for name in names}
        for name, contender in contenders.items():
            await contender.warm_up((200 if quick else 3000) // (5 if name == LANGGRAPH else 1))
        for _ in range(rounds):  # in turns, so that a noisy spell hits them all
            for contender in contenders.values():
                await contender.try_next_rate(seconds)
    _print_rates(contenders)
    peak = contenders[OURS].rate or 0.5 / contenders[OURS].cpu_per_request
    max_runs = math.ceil(0.8 * peak * RUN_SECONDS)  # as docs/web-operations.md advises
    async with _serving(ROUTER, str(max_runs)) as router:
        await router.load.burst(100 if quick else 1000, max_runs)
        flood = router.check(await router.load.offer(2 * peak, 3 * seconds))
    _print_flood(flood, 3 * seconds, max_runs)


def _print_rates(contenders: dict[str, Contender]) -> None:
    rows = [
        [
            name,
            f"{contender.rate:,.0f}",
            format_seconds(contender.best.p99) if contender.best else "n/a",
            format_seconds(contender.cpu_per_request),
        ]
        for name, contender in contenders.items()
    ]
    parser = "httptools" if find_spec("httptools") else "h11"
    print_table(
        ["Handler", "Highest requests/s", "p99 there", "Server CPU per request"],
        rows,
        "Three 5 ms nodes at once and then a fourth, behind FastAPI on one uvicorn process with "
        f"{parser}. The highest rate has a p99 under {format_seconds(P99_LIMIT)}, with random "
        "arrivals from another process. The first three rows share one handler.",
    )
    rows = []
    for peer, target in ((LANGGRAPH, 4), (GATHER, 0.7)):
        ratio = contenders[OURS].rate / (contenders[peer].rate or math.nan)
        rows.append([peer, f"{ratio:.2f}x", f"{target:g}x", verdict(ratio >= target)])
    print_table([f"{OURS}'s rate over that of", "Ratio", "Target", "Result"], rows)


def _print_flood(trial: Trial, seconds: float, max_runs: int) -> None:
    p99 = percentile(trial.accepted, 0.99)
    rates = (trial.rate, len(trial.accepted) / seconds, trial.shed / seconds)
    is_met = p99 < P99_LIMIT and trial.shed > 0 and not trial.unsent
    cells = [*(f"{rate:,.0f}" for rate in rates), format_seconds(p99)]
    print_table(
        ["Offered/s", "Accepted/s", "Shed/s", "Accepted p99", "Target", "Result"],
        [[*cells, f"under {format_seconds(P99_LIMIT)}", verdict(is_met)]],
        f"The router at twice {OURS}'s highest rate, with Runner(max_runs={max_runs}, "
        "max_queued=0).",
    )
