"""The tests that something does not happen are only as strict as `idle`."""

import asyncio

from tests.loops import idle

from .kit import turns


async def test_it_outlasts_any_chain_of_callbacks_and_short_timers():
    async def work():
        for _ in range(3):
            await turns(100)
            await asyncio.sleep(0.002)
            loop.call_at(loop.time() + 0.002, (alarm := asyncio.Event()).set)
            await alarm.wait()

    loop, task = asyncio.get_running_loop(), asyncio.create_task(work())
    await idle()
    assert task.done()


async def test_it_waits_for_no_distant_or_cancelled_timer():
    loop = asyncio.get_running_loop()
    distant, cancelled = loop.call_later(60, print), loop.call_later(5, print)
    cancelled.cancel()
    await idle()
    distant.cancel()


async def test_a_timer_that_sets_itself_again_gets_its_rounds():
    def again():
        timers.append(asyncio.get_running_loop().call_later(0.002, again))

    timers = []
    again()
    await idle(timer_rounds=3)
    timers[-1].cancel()
    assert len(timers) > 3
