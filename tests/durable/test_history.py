from collections import Counter
from datetime import datetime

import pytest

from bsp_async import Command, InvalidResumeError, NoCheckpointerError, Send
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, history, outline, questions, sketch


def test_a_run_of_n_steps_leaves_n_plus_two_checkpoints(saver, config):
    graph = sketch("START a b").compile(saver)
    graph.invoke({"log": [1]}, config)
    graph.invoke({"log": [2]}, config)
    run = [("input", ("__start__",)), ("loop", ("a",)), ("loop", ("b",)), ("loop", ())]
    assert outline(graph, config) == [(s, n, nodes) for n, (s, nodes) in enumerate(run * 2, -1)]
    entries = history(graph, config)
    assert [len(entry.values["log"]) for entry in entries] == [6, 5, 4, 3, 3, 2, 1, 0]
    assert [entry.parent_config for entry in entries] == [e.config for e in entries[1:]] + [None]
    assert [graph.get_state(entry.config) for entry in entries] == entries
    times = [datetime.fromisoformat(entry.created_at) for entry in entries]
    assert times == sorted(times, reverse=True) and times[0].tzinfo is not None


def test_history_is_filtered_paged_and_limited(saver, thread):
    config = {"configurable": {"thread_id": thread}}
    graph = sketch("START a").compile(saver)
    labelled = {"thread_id": thread, "user": "ann", "__token": "secret", "client": object()}
    graph.invoke({}, {"configurable": labelled, "metadata": {"tags": ("x",)}})
    graph.invoke({}, config)
    entries = history(graph, config)
    own = {"source": "loop", "step": 1, "parents": {}}
    assert entries[3].metadata == {**own, "user": "ann", "tags": ("x",)}
    assert history(graph, config, filter={"user": "ann"}) == entries[3:]
    assert history(graph, config, filter={"source": "input"}, limit=1) == [entries[2]]
    assert history(graph, config, before=entries[1].config, limit=2) == entries[2:4]
    assert history(graph, entries[4].config) == [entries[4]]
    assert history(graph, config, limit=0) == []


async def test_the_async_methods_read_and_edit_too(saver, config):
    graph = sketch("START a b").compile(saver, interrupt_before=["b"])
    await graph.ainvoke({}, config)
    updated = await graph.aupdate_state(config, {"note": 1})
    entries = [entry async for entry in graph.aget_state_history(config)]
    assert entries[0] == await graph.aget_state(config) and entries[0].config == updated
    assert len(entries) == 4


def test_an_unknown_thread_or_checkpoint_reads_as_empty(saver, config, thread):
    graph = sketch("START a").compile(saver)
    empty = graph.get_state(config)
    assert (empty.values, empty.next, empty.metadata, empty.status) == ({}, (), None, None)
    assert history(graph, config) == []
    graph.invoke({}, config)
    nowhere = {"configurable": {"thread_id": thread, "checkpoint_id": "nonsense"}}
    assert graph.get_state(nowhere).metadata is None
    for call in (lambda: graph.invoke({}, nowhere), lambda: graph.update_state(nowhere, {})):
        with pytest.raises(ValueError, match="has no checkpoint 'nonsense'"):
            call()
    assert graph.get_state(config).status == "done"


def test_bad_arguments_are_named(config):
    with pytest.raises(NoCheckpointerError, match="InMemorySaver"):
        sketch("START a").compile().get_state(config)
    graph = sketch("START a").compile(InMemorySaver())
    for call, text in [
        (lambda: graph.invoke({}), "needs a thread"),
        (lambda: graph.invoke({}, config, durability="soon"), "durability"),
        (lambda: graph.get_state({"thread_id": "t", "checkpoint_id": 3}), "must be text"),
        (lambda: graph.invoke({}, {"thread_id": "t", "checkpoint_id": 3}), "must be text"),
        (lambda: history(graph, config, before=config), "checkpoint_id"),
        (lambda: history(graph, config, filter="update"), "filter"),
        (lambda: history(graph, config, limit=-1), "limit"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            call()


def test_editing_a_snapshot_harms_nothing(saver, config):
    graph = sketch("START a").compile(saver)
    graph.invoke({"note": {"deep": [1]}}, config)["note"]["deep"].append(2)
    graph.get_state(config).values["note"]["deep"].append(3)
    assert graph.get_state(config).values["note"] == {"deep": [1]}


def as_chunk(snapshot):
    return {
        "config": snapshot.config,
        "parent_config": snapshot.parent_config,
        "values": snapshot.values,
        "metadata": snapshot.metadata,
        "next": list(snapshot.next),
        "tasks": [
            {"id": task.id, "name": task.name, "interrupts": (), "state": task.state}
            for task in snapshot.tasks
        ],
    }


def test_the_checkpoints_stream_says_what_history_does(saver, config):
    child = sketch("START inner").compile()
    graph = sketch("START a ask child", ask=asks("?"), child=child).compile(saver)
    first = list(graph.stream({"log": [0]}, config, stream_mode="checkpoints"))
    second = list(graph.stream(Command(resume=1), config, stream_mode="checkpoints"))
    expected = [as_chunk(entry) for entry in history(graph, config)][::-1]
    assert (first, second) == (expected[:3], expected[2:])


def test_a_replay_forks_reruns_everything_after_it_and_asks_anew(saver, config):
    calls = Counter()
    child = sketch("START inner ask", calls, ask=asks("?")).compile()
    graph = sketch("START a child, a side", calls, child=child).compile(saver)
    old = questions(graph.invoke({}, config))
    first = graph.invoke(Command(resume="first"), config)
    end, before_child, *_ = history(graph, config)
    with pytest.raises(InvalidResumeError, match="pass None"):
        graph.invoke(Command(resume="late"), before_child.config)

    assert questions(graph.invoke(None, before_child.config)) not in (old, {})
    fork = graph.get_state(config)
    assert (fork.metadata["source"], fork.metadata["step"]) == ("fork", 2)
    assert fork.parent_config == before_child.config
    assert graph.invoke(Command(resume="second"), config)["log"] == ["a", "inner", "second", "side"]
    assert (calls["a"], calls["inner"], calls["side"]) == (1, 2, 2)
    assert graph.get_state(end.config).values == first


def test_a_replay_of_the_input_checkpoint_runs_the_whole_graph(saver, config):
    graph = sketch("START a").compile(saver)
    graph.invoke({"log": [0]}, config)
    assert graph.invoke(None, history(graph, config)[-1].config) == {"log": [0, "a"]}


def test_the_heads_own_id_continues_without_rerunning_siblings(saver, config):
    calls = Counter()
    graph = sketch("START ask, START side", calls, ask=asks("?")).compile(saver)
    graph.invoke({}, config)
    head = graph.get_state(config).config
    graph.invoke(None, head)
    assert graph.invoke(Command(resume=1), head) == {"log": [1, "side"]} and calls["side"] == 1


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_fork_becomes_the_head_and_leaves_the_old_branch_whole(saver, config, durability):
    graph = sketch("START a b").compile(saver)
    graph.invoke({}, config)
    end, before_b, *_ = history(graph, config)
    fork = graph.update_state(before_b.config, {"log": ["u"]})
    assert graph.invoke(None, fork, durability=durability) == {"log": ["a", "u", "b"]}
    restarted = graph.invoke({"log": ["new"]}, before_b.config, durability=durability)
    assert restarted == graph.get_state(config).values == {"log": ["a", "new", "a", "b"]}
    assert graph.get_state(end.config).values == {"log": ["a", "b"]}


def test_a_pause_on_an_older_branch_can_still_be_answered_once(saver, config):
    calls = Counter()
    builder = sketch("START a ask, a side, sent", calls, ask=asks("1", "2"))
    graph = builder.compile(saver)
    graph.invoke({}, config)
    graph.invoke(Command(update={"log": ["u"]}, goto=Send("sent", 1)), config)
    paused, before_a, *_ = history(graph, config)
    graph.update_state(before_a.config, None, as_node="side")

    assert list(questions(graph.invoke(Command(resume="x"), paused.config))) == ["2"]
    assert list(questions(graph.get_state(config))) == ["2"]
    with pytest.raises(InvalidResumeError):
        graph.invoke(Command(resume="again"), paused.config)
    assert graph.invoke(Command(resume="y"), config)["log"] == ["a", "u", "x", "y", "side", "sent"]
    assert calls["side"] == calls["sent"] == 1
