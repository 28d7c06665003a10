"""Loads one contender's server in short spells, so that a noisy minute hits all contenders."""

import math
from typing import NamedTuple

from benchmarks.harness import Timing
from benchmarks.service.script import MODEL_SECONDS
from benchmarks.service.users import Users

P99_LIMIT = MODEL_SECONDS + 0.100
STEP = 1.25  # from one rate to the next
LONGEST_IDLE = 0.005
_WARM_UP_WIDTH = 4


class Plan(NamedTuple):
    users: int
    spell: float  # seconds of load, before it is the next contender's turn
    lowest_rate: float  # at which a search gives up
    search_samples: int  # that a rate must get through
    steady_samples: int


class Steady:
    """Offers one rate until it has enough samples."""

    def __init__(self, users: Users, plan: Plan) -> None:
        self._users, self._plan = users, plan
        self.rate, self.timing = 0.0, Timing()

    async def warm_up(self) -> None:
        """It sets the rate to all that one core can do."""
        count, load = self._plan.users, self._users.load
        for _ in range(2):
            _, cpu = await self._users.checked(load.burst(count, _WARM_UP_WIDTH))
        self.rate = count / cpu

    async def go_on(self) -> None:
        offer = self._users.load.offer(self.rate, self._plan.spell, LONGEST_IDLE)
        trial, cpu = await self._users.checked(offer)
        self.timing.latencies += trial.accepted + [math.inf] * (trial.shed + trial.unsent)
        self.timing.cpu += cpu

    @property
    def is_over(self) -> bool:
        return len(self.timing.latencies) >= self._plan.steady_samples


class Search(Steady):
    """Drops a rate once too many requests have been late. All searches try the same rates."""

    _rung = 0

    async def warm_up(self) -> None:
        await super().warm_up()
        self._go_to(max(0, math.floor(math.log(self.rate / self._plan.lowest_rate, STEP))))

    def _go_to(self, rung: int) -> None:
        self._rung, self.rate, self.timing = rung, self._plan.lowest_rate * STEP**rung, Timing()

    async def go_on(self) -> None:
        if not self.is_in_time:
            self._go_to(self._rung - 1)
        await super().go_on()

    @property
    def is_in_time(self) -> bool:
        """So far. With all its samples, this says that its p99 is within the limit."""
        latencies = self.timing.latencies
        late = sum(latency > P99_LIMIT for latency in latencies)
        return 100 * late <= max(len(latencies), self._plan.search_samples)

    @property
    def is_over(self) -> bool:
        if self.is_in_time:
            return len(self.timing.latencies) >= self._plan.search_samples
        return not self._rung
