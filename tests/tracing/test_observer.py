import asyncio
import subprocess
import sys
from contextvars import ContextVar

import pytest

from bsp_async import (
    START,
    ArgumentTypeError,
    Command,
    InvalidUpdateError,
    SerializationError,
    ThreadBusyError,
    interrupt,
)
from bsp_async import tracing as t
from bsp_async.checkpoint import InMemorySaver

from .graphs import AT_ONCE, THREAD, Heard, everything, fails_once, uneven, wired, with_lookahead


async def heard_in(graph, given=None, config=None, **options):
    heard = Heard()
    await graph.ainvoke({} if given is None else given, config, observers=[heard], **options)
    return heard


def triggers(heard, node):
    tasks = [task for event in heard.of(t.StepStarted) for task in event.tasks]
    return [[(c.kind, c.node, c.step) for c in k.triggers] for k in tasks if k.node == node]


def ending(heard, node):
    [event] = [event for event in heard.of(t.TaskEnded) if event.task.node == node]
    return event


def assert_all_ended(heard):
    for started, ended, subject in (
        (t.RunStarted, t.RunEnded, "run"),
        (t.StepStarted, t.StepEnded, "step"),
        (t.AttemptStarted, t.AttemptEnded, "attempt"),
    ):
        opened, closed = ([id(getattr(e, subject)) for e in heard.of(k)] for k in (started, ended))
        assert sorted(opened) == sorted(closed)
    planned = [id(task) for event in heard.of(t.StepStarted) for task in event.tasks]
    assert sorted(planned) == sorted(id(event.task) for event in heard.of(t.TaskEnded))
    assert isinstance(heard[-1], t.RunEnded)


async def test_events_come_in_the_order_of_the_phases():
    graph = wired((START, "a")).compile(InMemorySaver(), name="one")
    heard = await heard_in(graph, config=THREAD)
    assert [type(event).__name__ for event in heard] == [
        "RunStarted", "CheckpointSaved", "StepStarted", "AttemptStarted", "AttemptEnded",
        "TaskEnded", "BarrierPassed", "CheckpointSaved", "StepEnded", "RunEnded",
    ]  # fmt: skip
    assert [event.time for event in heard] == sorted(event.time for event in heard)
    assert (heard[0].run.graph, heard[0].run.thread_id) == ("one", "t")
    assert ending(heard, "a").patch == {"log": ["a"]}
    saved = (await graph.aget_state(THREAD)).config["configurable"]["checkpoint_id"]
    assert heard.of(t.CheckpointSaved)[-1].checkpoint_id == saved


async def test_the_only_checkpoint_of_exit_durability_is_reported():
    graph = uneven().compile(InMemorySaver())
    heard = await heard_in(graph, config=THREAD, durability="exit")
    assert [event.step for event in heard.of(t.CheckpointSaved)] == [3]


async def test_a_failed_last_save_fails_the_observed_run():
    graph, heard = wired((START, "a"), a=lambda _: {"log": [object()]}), Heard()
    with pytest.raises(SerializationError):
        await graph.compile(InMemorySaver(), observers=[heard]).ainvoke(
            {}, THREAD, durability="exit"
        )
    assert (heard[-1].status, heard.of(t.CheckpointSaved)) == ("failed", [])


async def test_a_run_that_is_refused_its_thread_is_reported():
    saver, heard = InMemorySaver(), Heard()
    lease = await saver.acquire("t")
    with pytest.raises(ThreadBusyError):
        await uneven().compile(saver).ainvoke({}, THREAD, observers=[heard])
    await saver.release(lease, None)
    assert [type(event) for event in heard] == [t.RunStarted, t.RunEnded]
    assert isinstance(heard[-1].error, ThreadBusyError)


async def test_triggers_say_why_a_node_ran_twice():
    heard = await heard_in(uneven().compile())
    assert triggers(heard, "hard") == [[("edge", START, 0)]]
    assert triggers(heard, "report") == [[("edge", "hard", 1)], [("edge", "soft", 2)]]


async def test_a_waiting_join_collects_triggers_over_steps():
    heard = await heard_in(uneven(join="all").compile())
    assert triggers(heard, "report") == [[("edge", "hard", 1), ("edge", "soft", 2)]]


async def test_each_way_of_routing_is_named():
    builder = wired(
        (START, "a"),
        (["a", "b"], "joined"),
        a=lambda _: Command(goto="b"),
        b=(None, {}),
        c=(None, {}),
    )
    heard = await heard_in(builder.add_conditional_edges("b", lambda _: "c").compile())
    assert triggers(heard, "b") == [[("goto", "a", 1)]]
    assert triggers(heard, "c") == [[("router", "b", 2)]]
    assert triggers(heard, "joined") == [[("list edge", "a", 1), ("list edge", "b", 2)]]


async def test_retries_hedges_drops_and_pauses_are_told_apart():
    heard = await heard_in(everything(), config=THREAD)
    assert_all_ended(heard)
    statuses = {event.attempt: event.status for event in heard.of(t.AttemptEnded)}

    def attempts(node):
        event = ending(heard, node)
        return [(a.kind, statuses[a], a is event.winner) for a in event.attempts]

    assert attempts("flaky") == [("first", "failed", False), ("retry", "done", True)]
    assert attempts("laggard") == [("first", "cancelled", False), ("hedge", "done", True)]
    searches = {e.task.payload: e.status for e in heard.of(t.TaskEnded) if e.task.node == "search"}
    assert searches == {False: "done", True: "dropped"}
    assert ending(heard, "approve").status == heard[-1].status == "interrupted"
    assert [question.value for question in heard[-1].interrupts] == ["Hire?"]


async def test_an_error_handler_is_an_attempt_of_its_own():
    options = {"error_handler": lambda state, error: {"log": ["mended"]}}
    heard = await heard_in(wired((START, "a"), a=(fails_once(), options)).compile())
    assert [attempt.kind for attempt in ending(heard, "a").attempts] == ["first", "handler"]
    assert ending(heard, "a").winner.kind == "handler"


@pytest.mark.parametrize("is_stale", [False, True])
async def test_an_early_start_counts_only_if_it_is_adopted(is_stale):
    heard = await heard_in(with_lookahead(is_stale=is_stale).compile(), {"topic": "old"})
    started = [e.attempt for e in heard.of(t.AttemptStarted) if e.attempt.node == "early"]
    assert [attempt.is_early for attempt in started] == [True, False][: 1 + is_stale]
    assert ending(heard, "early").attempts == (started[-1],)
    assert {attempt.task_id for attempt in started} == {ending(heard, "early").task.id}


async def test_a_resumed_step_reports_its_saved_tasks_as_restored():
    builder = wired((START, "a"), (START, "b"), b=lambda _: {"topic": interrupt("?")})
    graph = builder.compile(InMemorySaver())
    await graph.ainvoke({}, THREAD)
    heard = await heard_in(graph, Command(resume="x"), THREAD)
    assert (ending(heard, "a").status, ending(heard, "a").attempts) == ("restored", ())
    assert [event.step for event in heard.of(t.CheckpointSaved)] == [1]


@pytest.mark.parametrize("how", ["node", "async call", "sync call", "under a timeout"])
async def test_a_subgraph_names_the_attempt_that_called_it_and_is_heard_once(how):
    heard = Heard()
    child = wired((START, "inner"), inner=fails_once()).compile(name="child", observers=[heard])

    async def calls(state):
        return await child.ainvoke({})

    action = {"node": child, "sync call": lambda _: child.invoke({})}.get(how, calls)
    options = {"retry_policy": AT_ONCE, "timeout": 60 if how == "under a timeout" else None}
    await wired((START, "a"), a=(action, options)).compile().ainvoke({}, observers=[heard])
    assert_all_ended(heard)
    root, *children = [event.run for event in heard.of(t.RunStarted)]
    assert [run.parent for run in children] == list(ending(heard, "a").attempts)
    assert (root.parent, len(children)) == (None, 2)


async def test_a_failure_ends_every_task_even_those_that_never_started():
    async def fails(state):
        raise KeyError("lost")

    names, heard = [f"n{index}" for index in range(300)], Heard()
    graph = wired(*((START, name) for name in names), n0=fails).compile(observers=[heard])
    with pytest.raises(KeyError) as raised:
        await graph.ainvoke({})
    assert_all_ended(heard)
    assert ending(heard, "n0").error is heard[-1].error is raised.value
    assert ending(heard, "n299").status == "cancelled"


async def test_a_failed_barrier_is_not_passed():
    def writes(state):
        return {"topic": "mine"}

    heard, graph = Heard(), wired((START, "a"), (START, "b"), a=writes, b=writes).compile()
    with pytest.raises(InvalidUpdateError):
        await graph.ainvoke({}, observers=[heard])
    assert heard.of(t.BarrierPassed) == []
    assert [event.status for event in heard.of(t.StepEnded)] == ["failed"]


async def test_a_cancelled_run_ends_as_cancelled():
    heard, started = Heard(), asyncio.Event()

    async def hangs(state):
        started.set()
        await asyncio.Event().wait()

    run = asyncio.create_task(wired((START, "a"), a=hangs).compile(observers=[heard]).ainvoke({}))
    await started.wait()
    run.cancel()
    await asyncio.wait([run])
    assert_all_ended(heard)
    assert {event.status for event in heard if hasattr(event, "status")} == {"cancelled"}


async def test_a_node_sees_a_context_variable_that_an_observer_set():
    current = ContextVar("current")

    class Sets:
        def on_event(self, event):
            if isinstance(event, t.AttemptStarted):
                current.set(event.attempt.node)

    def reads(state):
        return {"log": [current.get()]}

    graph = wired((START, "a"), (START, "b"), a=reads, b=reads).compile(observers=[Sets()])
    assert await graph.ainvoke({}) == {"log": ["a", "b"]}
    assert current.get(None) is None


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
async def test_an_observer_that_raises_is_logged_once_and_harms_nothing(error, caplog):
    class Broken:
        def on_event(self, event):
            raise error

    heard, graph = Heard(), uneven().compile(strict=True, observers=[Broken()])
    result = await graph.ainvoke({}, observers=[heard])
    assert result == {"log": ["hard", "check", "report", "soft", "report"]}
    assert_all_ended(heard)
    assert [record.getMessage()[:36] for record in caplog.records] == [
        "Observer Broken failed on RunStarted"
    ]


class Slow:
    async def on_event(self, event):
        pass


@pytest.mark.parametrize(
    ("observer", "advice"),
    [(t.Timeline, r"observers=\[Timeline\(\)\]"), (print, "needs a method"), (Slow(), "is async")],
)
def test_what_is_no_observer_is_refused(observer, advice):
    with pytest.raises(ArgumentTypeError, match=advice):
        uneven().compile(observers=[observer])


def test_an_unobserved_run_does_not_even_import_the_machinery():
    code = (
        "import sys, bsp_async as b\n"
        "b.StateGraph(dict).add_node('a', dict).add_edge(b.START, 'a').compile().invoke({})\n"
        "print([m for m in sys.modules if 'observ' in m or 'tracing' in m or 'typer' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
