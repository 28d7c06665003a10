import asyncio
from datetime import UTC, datetime

from bsp_async import get_runtime

SOON = 0.05
NEVER = 3600


def sleeps(*durations):
    async def node(state):
        for duration in durations:
            await get_runtime().sleep(duration)
        return {"log": ["woke"]}

    return node


async def until(check):
    """What the async function returns, once that is true."""
    async with asyncio.timeout(20):
        while not (found := await check()):
            await asyncio.sleep(0.01)
    return found


async def reaches(graph, config, status):
    async def check():
        state = await graph.aget_state(config)
        return state.status == status and state

    return await until(check)


async def past(moment):
    await asyncio.sleep(max((moment - datetime.now(UTC)).total_seconds(), 0) + 0.005)


class Gate:
    """A node that waits until it is let go."""

    def __init__(self, entry="gate"):
        self.reached, self.opened, self._entry = asyncio.Event(), asyncio.Event(), entry

    async def node(self, state):
        self.reached.set()
        await self.opened.wait()
        return {"log": [self._entry]}
