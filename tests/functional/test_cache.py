"""`cache_policy` on a task and on an entrypoint."""

import asyncio

import pytest

from bsp_async import (
    ArgumentTypeError,
    CachePolicy,
    Command,
    entrypoint,
    get_runtime,
    interrupt,
    task,
)
from bsp_async.cache import InMemoryCache
from bsp_async.checkpoint import InMemorySaver


def counted(**policy):
    calls = []

    @task(cache_policy=CachePolicy(**policy))
    async def look_up(key, extra=None):
        calls.append(key)
        await asyncio.sleep(0)
        return [key]

    return look_up, calls


async def test_equal_calls_run_once_until_the_cache_is_cleared():
    (look_up, calls), cache = counted(), InMemoryCache()

    @entrypoint(cache=cache)
    async def flow(keys):
        return await asyncio.gather(*map(look_up, keys))

    first, second, _ = await flow.ainvoke([1, 1, True])
    assert first == second and first is not second
    chunks = [chunk async for chunk in flow.astream([1])]
    assert chunks == [{"look_up": [1], "__metadata__": {"cached": True}}, {"flow": [[1]]}]
    await look_up.aclear_cache(cache)
    await flow.ainvoke([1])
    assert list(map(repr, calls)) == ["1", "True", "1"]
    with pytest.raises(ArgumentTypeError, match="InMemoryCache"):
        await look_up.aclear_cache(flow)


async def test_a_key_func_gets_the_calls_arguments():
    look_up, calls = counted(key_func=lambda key, extra=None: key)

    @entrypoint(cache=InMemoryCache())
    async def flow(key):
        return [await look_up(key, extra=object()), await look_up(key)]

    assert (await flow.ainvoke("a"), calls) == ([["a"], ["a"]], ["a"])


async def test_an_answer_is_never_cached_and_a_task_after_it_still_is():
    look_up, calls = counted()
    ask = task(cache_policy=CachePolicy())(lambda: interrupt("which?"))

    @entrypoint(InMemorySaver(), cache=InMemoryCache())
    async def flow(key):
        return [await ask(), await look_up(key)]

    for name in ("one", "two"):
        assert "__interrupt__" in await flow.ainvoke("k", {"thread_id": name})
        assert await flow.ainvoke(Command(resume=name), {"thread_id": name}) == [name, ["k"]]
    assert calls == ["k"]


def test_an_entrypoints_previous_value_is_in_its_key():
    calls = []

    @entrypoint(InMemorySaver(), cache=InMemoryCache(), cache_policy=CachePolicy())
    def total(n, *, previous):
        calls.append(previous)
        return entrypoint.final(value=previous, save=n + (previous or 0))

    for name in ("one", "two"):
        assert [total.invoke(1, {"thread_id": name}) for _ in range(3)] == [None, 1, 2]
    total.clear_cache()
    total.invoke(1, {"thread_id": "three"})
    assert calls == [None, 1, 2, None]


@pytest.mark.parametrize("cached", ["entrypoint", "task"])
@pytest.mark.parametrize("recorded", ["task", "once"])
def test_a_result_made_of_an_earlier_runs_records_is_not_kept(cached, recorded):
    divisors = iter([0, 1, 1])

    def user():
        return get_runtime().context["user"]

    def greet(given):
        name = task(user)().result() if recorded == "task" else get_runtime().once_sync("u", user)
        return name * (1 // next(divisors))

    options = {"checkpointer": InMemorySaver(), "cache": InMemoryCache()}
    if cached == "task":
        inner = task(cache_policy=CachePolicy())(greet)
        flow = entrypoint(**options)(lambda given: inner(given).result())
    else:
        flow = entrypoint(**options, cache_policy=CachePolicy())(greet)
    first, second = ({"configurable": {"thread_id": name}} for name in "12")
    with pytest.raises(ZeroDivisionError):
        flow.invoke(1, first, context={"user": "ann"})
    assert flow.invoke(None, first, context={"user": "bob"}) == "ann"
    assert flow.invoke(1, second, context={"user": "bob"}) == "bob"
