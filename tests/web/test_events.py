import asyncio
import sys

import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from benchmarks.web.serving import routed, serve
from bsp_async import ArgumentTypeError, Command, Runner, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import EventStreamResponse
from tests.recovery.kit import Unreliable
from tests.runner.graphs import Steps, one_node, thread, until
from tests.web.serving import has_status, names, read_all, rest, streaming
from tests.web.test_privacy import MODES, secretive

NEW = {"input": {}}
EVENTS, RUNS = "/threads/t/events", "/threads/t/runs"


async def test_reattaching_after_any_event_gives_exactly_the_rest():
    steps = Steps("a", "b", "c", held=["b"])
    async with routed(steps.compile(InMemorySaver())) as client:
        async with streaming(client, RUNS, NEW) as events:
            seen = [await anext(events)]
        async with streaming(client, EVENTS, after=seen[0].id) as events:
            steps.release.set()
            seen += await rest(events)
        assert [next(iter(event.data)) for event in seen[:-1]] == ["a", "b", "c"]
        assert await read_all(client, EVENTS) == seen
        for place, event in enumerate(seen[:-1], 1):
            assert await read_all(client, EVENTS, after=event.id) == seen[place:]
        # 204 is what stops a browser from reconnecting.
        assert (await client.get(EVENTS, params={"after": seen[-1].id})).status_code == 204


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_a_run_that_ends_before_its_task_is_returned_can_be_replayed():
    async def node(state):
        return {"log": ["a"]}

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with routed(one_node(node, InMemorySaver())) as client:
            assert (await client.post(RUNS, json=NEW)).json()["values"] == {"log": ["a"]}
            assert names(await read_all(client, EVENTS)) == ["updates", "end"]

    asyncio.run(main())


async def test_the_id_of_an_end_leads_on_to_the_threads_next_run():
    graph = one_node(lambda state: {"log": [interrupt(1), interrupt(2)]}, InMemorySaver())
    async with routed(graph) as client:
        *_, paused = await read_all(client, RUNS, NEW)
        await client.post(RUNS, json={"resume": "x"})
        events = await read_all(client, EVENTS, after=paused.id)
        assert names(events) == ["updates", "end"]
        assert events[-1].data["interrupts"][0]["value"] == 2


async def test_past_the_buffer_it_says_so_and_follows_checkpoints():
    steps = Steps(*"abcde", held=["d"])
    async with routed(steps.compile(InMemorySaver()), runner=Runner(max_events=2)) as client:
        await client.post(RUNS, json=NEW | {"background": True})
        await steps.entered["d"].wait()
        async with streaming(client, EVENTS) as events:
            gap, first = await anext(events), await anext(events)
        assert (gap.name, gap.data["reason"]) == ("gap", "buffer_exceeded")
        assert first.data["values"] == {"log": [*"abc"]}
        steps.release.set()
        *saved, end = await read_all(client, EVENTS, after=first.id)
        assert [event.data["step"] for event in saved] == [4, 5]
        assert (end.name, end.data["values"]) == ("end", {"log": [*"abcde"]})


async def test_a_run_with_no_thread_skips_to_what_is_left():
    async def burst(state, writer):
        for number in range(5):
            writer(number)

    async with routed(one_node(burst), runner=Runner(max_events=2)) as client:
        events = await read_all(client, "/runs", NEW | {"stream_mode": "custom"})
    assert names(events) == ["gap", "custom", "custom", "end"]


async def test_a_replica_does_not_pass_its_old_run_off_as_the_newest():
    graph = Steps("a").compile(InMemorySaver())
    async with routed(graph) as one, routed(graph) as other:
        await one.post(RUNS, json=NEW)
        await other.post(RUNS, json=NEW)
        for after in (None, "nonsense", "end:", "0:" + "9" * 5000):
            gap, _, end = await read_all(one, EVENTS, after=after)
            assert gap.data["reason"] == "not_on_this_replica"
            assert end.data["values"] == {"log": ["a", "a"]}


async def test_only_so_many_ended_runs_are_kept(monkeypatch):
    monkeypatch.setattr("bsp_async.web._served._KEEP_RUNS", 1)
    async with routed(Steps("a").compile(InMemorySaver())) as client:
        for name in "tu":
            await client.post(f"/threads/{name}/runs", json=NEW)
        assert names(await read_all(client, EVENTS)) == ["gap", "checkpoint", "end"]
        assert names(await read_all(client, "/threads/u/events")) == ["updates", "end"]


async def test_a_follower_waits_for_a_stopped_thread_to_be_recovered_with_its_context():
    steps, saver = Steps("a", "b", held=["a"]), InMemorySaver()
    graph, allowed = steps.compile(saver), asyncio.Event()

    async def context_of(info):
        await allowed.wait()
        return f"recovered for {info.owner}"

    options = {"owner": lambda: "ada", "context": lambda: "requested"}
    async with routed(graph, runner=Runner(shutdown_timeout=0), **options) as client:
        for name in ("t", "unwanted"):
            await client.post(f"/threads/{name}/runs", json=NEW | {"background": True})
    steps.release.set()
    async with routed(graph, recover=context_of, **options) as client:
        assert (await client.post("/threads/unwanted/cancel")).json()["status"] == "cancelled"
        async with streaming(client, EVENTS) as events:
            assert (await anext(events)).name == "gap"
            allowed.set()
            assert (await rest(events))[-1].data["status"] == "done"
        assert names(await read_all(client, EVENTS)) == ["updates", "updates", "end"]
        assert await has_status(client, "unwanted", "cancelled")
    assert steps.contexts == ["requested"] * 2 + ["recovered for ada"] * 2


async def test_a_follower_reads_no_checkpoint_while_nothing_changes(monkeypatch):
    monkeypatch.setattr("bsp_async.web._follow._POLL_SECONDS", 0.001)
    steps, saver, reads = Steps("a", "b", held=["b"]), InMemorySaver(), []

    def counted(name, read):
        return lambda *args, **options: reads.append(name) or read(*args, **options)

    for name in ("read_thread", "load", "list_checkpoints"):
        monkeypatch.setattr(saver, name, counted(name, getattr(saver, name)))
    graph = steps.compile(saver)
    async with routed(graph) as near, routed(graph) as far:
        await far.post(RUNS, json=NEW | {"background": True})
        await steps.entered["b"].wait()
        async with streaming(near, EVENTS) as events:
            assert [(await anext(events)).name for _ in range(2)] == ["gap", "checkpoint"]
            reads.clear()
            await until(lambda: len(reads) > 20)
            assert set(reads) == {"read_thread"}
            steps.release.set()
            assert names(await rest(events)) == ["checkpoint", "end"]


async def test_a_run_that_loses_its_store_says_so_and_is_recovered():
    steps, saver = Steps("a", "b", held=["a"]), Unreliable()
    async with routed(steps.compile(saver), recover_every=0.01) as client:
        answer = asyncio.create_task(client.post(RUNS, json=NEW))
        await steps.entered["a"].wait()
        saver.down = {"write"}
        steps.release.set()
        assert (await answer).status_code == 500
        assert "could not use its store" in (await answer).json()["message"]
        assert (await answer).json()["thread_id"] == "t"
        saver.down = set()
        await until(lambda: has_status(client, "t", "done"))


async def test_a_cancel_during_an_outage_stops_the_run_on_this_replica():
    steps, saver = Steps("a", "b", held=["a"]), Unreliable()
    async with routed(steps.compile(saver), recover_every=0.01) as client:
        await client.post(RUNS, json=NEW | {"background": True})
        await steps.entered["a"].wait()
        saver.down = {"write", "release", "read"}
        await client.post("/threads/t/cancel")
        saver.down = set()
        steps.release.set()
        await until(lambda: has_status(client, "t", "cancelled"))
    assert steps.calls == ["a"]


async def test_no_text_can_forge_an_event():
    texts = [
        f"x{end}{end}event: end{end}data: 1{end}{end}" for end in "\n\r\x0b\x1c\x85\u2028\u2029"
    ]

    async def talk(state, writer):
        for text in texts:
            writer(text)
        return {"log": texts}

    async with routed(one_node(talk)) as client:
        *said, end = await read_all(client, "/runs", NEW | {"stream_mode": "custom"})
    assert [event.data for event in said] == end.data["values"]["log"] == texts


def handler(make_stream, **options):
    async def endpoint(request):
        return EventStreamResponse(make_stream(), **options)

    return serve(Starlette(routes=[Route("/", endpoint)]))


async def test_a_handlers_stream_has_keep_alives_and_a_disconnect_cancels_it_cleanly():
    steps, saver = Steps("a", "b", held=["a"]), InMemorySaver()
    graph = steps.compile(saver)
    async with handler(lambda: graph.astream({}, thread("t")), ping=0.01) as client:
        async with client.stream("GET", "/") as response:
            await steps.entered["a"].wait()
            assert (await anext(response.aiter_lines())).startswith(": ping")
            [busy] = await read_all(client, "/")
            assert (busy.name, busy.data["code"]) == ("error", "thread_busy")
        await until(lambda: not client.server.server_state.tasks)
        assert (steps.calls, steps.cleaned) == (["a"], ["a"])
        assert (await saver.get_thread("t")).status == "cancelled"


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({}, ("updates", {"pay": {}})),
        ({"stream_mode": MODES[:2]}, ("values", {"log": []})),
        ({"subgraphs": True}, ("updates", {"ns": [], "data": {"pay": {}}})),
        (
            {"stream_mode": MODES[:2], "subgraphs": True},
            ("values", {"ns": [], "data": {"log": []}}),
        ),
        ({"stream_mode": "values", "version": "v2"}, ("values", {"ns": [], "data": {"log": []}})),
        ({"stream_mode": "values", "output_keys": "log"}, ("values", [])),
    ],
)
async def test_a_handlers_events_are_named_and_filtered_in_each_shape(options, first):
    graph = secretive()
    async with handler(lambda: graph.astream({}, thread("t"), **options)) as client:
        events = await read_all(client, "/")
    assert events[0][:2] == first
    assert (events[-1].name, events[-1].data["status"]) == ("end", "interrupted")
    assert "SECRET" not in str(events)
    assert "skipped" not in names(events)


async def test_a_handlers_errors_become_events(caplog):
    graph = one_node(lambda state: 1 / interrupt("?", response_schema=int), InMemorySaver())
    await graph.ainvoke({}, thread("t"))
    answers = iter([{"0" * 32: 1}, "x", 0])
    async with handler(lambda: graph.astream(Command(resume=next(answers)), thread("t"))) as client:
        codes = [(await read_all(client, "/"))[-1].data["code"] for _ in range(3)]
    assert codes == ["nothing_to_resume", "invalid_request", "run_failed"]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


async def test_any_async_iterable_is_sent_and_closed_even_if_it_never_waits():
    closed = asyncio.Event()

    async def endless():
        try:
            while True:
                yield {"n": 1}
        finally:
            closed.set()

    async with handler(endless) as client:
        async with streaming(client, "/") as events:
            assert (await anext(events))[:2] == ("message", {"n": 1})
        await closed.wait()
    with pytest.raises(ArgumentTypeError, match="astream"):
        EventStreamResponse(Steps("a").compile().stream({}))


async def test_a_stream_that_has_already_failed_ends_with_an_error():
    stream = one_node(lambda state: 1 / 0).astream({})
    with pytest.raises(ZeroDivisionError):
        await anext(stream)
    async with handler(lambda: stream) as client:
        [last] = await read_all(client, "/")
    assert (last.name, last.data["code"]) == ("error", "run_failed")
