"""Going back to a subgraph's own checkpoint, and taking `checkpointer=True` subgraphs back."""

import asyncio
from collections import Counter

import pytest

from bsp_async import START, Command, InvalidResumeError, RetryPolicy, Send, StateGraph
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import State, asks, fails, history, questions, sketch

DURABILITIES = ["sync", "async", "exit"]


def before(graph, config, node, place=0):
    """The newest checkpoint, or an older one, at which `node` is next."""
    return [s for s in history(graph, config) if node in s.next][place]


def inside(graph, config, *nodes):
    """The checkpoint before the last node, in the subgraphs that the others name."""
    for node in nodes[:-1]:
        state = graph.get_state(before(graph, config, node).config, subgraphs=True)
        [task] = [task for task in state.tasks if task.name == node]
        config = namespace(config, task.state.config["configurable"]["checkpoint_ns"])
    return before(graph, config, nodes[-1]).config


def namespace(config, ns):
    return {"configurable": {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": ns}}


def calling(child):
    async def call(state):
        return await child.ainvoke({})

    return call


async def everything(saver, thread):
    return {
        (ns, row.id): await saver.load(thread, ns, row.id)
        for ns in await saver.list_namespaces(thread)
        for row in await saver.list_checkpoints(thread, ns, limit=999)
    }


def stored(saver, thread):
    return asyncio.run(everything(saver, thread))


def two_deep(saver, calls, wrap=lambda child: child, lasting=(None, None), **nodes):
    inner = sketch("START x y z", calls, **nodes).compile(lasting[1])
    middle = sketch("START m inner n", calls, inner=wrap(inner)).compile(lasting[0])
    return sketch("START a middle b", calls, middle=wrap(middle)).compile(saver)


@pytest.mark.parametrize("lasting", [(None, None), (True, None), (None, True), (True, True)])
@pytest.mark.parametrize("wrap", [lambda child: child, calling], ids=["node", "called"])
def test_a_replay_starts_two_levels_down_and_leaves_the_old_branch(
    saver, config, thread, wrap, lasting
):
    calls = Counter()
    graph = two_deep(saver, calls, wrap, lasting, y=asks("ok?"))
    graph.invoke({}, config)
    graph.invoke(Command(resume="old"), config)
    old = stored(saver, thread)
    calls.clear()

    assert list(questions(graph.invoke(None, inside(graph, config, "middle", "inner", "y")))) == [
        "ok?"
    ]
    log = graph.invoke(Command(resume="new"), config)["log"]
    assert log == ["a", "m", "x", "new", "z", "n", "b"]
    assert calls.keys() - {"middle", "inner"} == {"y", "z", "n", "b"}
    assert old.items() <= stored(saver, thread).items()

    graph.invoke(None, inside(graph, config, "middle", "inner", "z"))  # on the new branch
    assert graph.get_state(config).values["log"] == log


@pytest.mark.parametrize("lasting", [None, True])
def test_an_edit_of_a_subgraphs_past_is_a_fork(saver, config, thread, lasting):
    graph = two_deep(saver, Counter(), lasting=(None, lasting))
    graph.invoke({}, config)
    old = stored(saver, thread)
    fork = graph.update_state(inside(graph, config, "middle", "inner", "y"), {"log": ["edit"]})
    assert graph.get_state(config).status == "done"
    assert graph.get_state(fork).next == ("y",)
    log = graph.invoke(None, fork)["log"]
    assert log == ["a", "m", "x", "edit", "y", "z", "n", "b"]
    assert old.items() <= stored(saver, thread).items()


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_replay_that_fails_goes_on_with_the_thread_id(saver, config, durability):
    calls, nodes = Counter(), iter([fails(0), fails(), fails(0, "again")])

    async def z(state):
        return await next(nodes)(state)

    graph = two_deep(saver, calls, z=z)
    graph.invoke({}, config)
    with pytest.raises(OSError, match="out of order"):
        graph.invoke(None, inside(graph, config, "middle", "inner", "y"), durability=durability)
    assert graph.invoke(None, config)["log"] == ["a", "m", "x", "y", "again", "n", "b"]
    assert (calls["x"], calls["y"]) == (1, 2)


def test_one_send_goes_back_and_its_siblings_start_afresh(saver, config):
    calls = Counter()
    builder = StateGraph(State).add_node("sub", sketch("START x y", calls).compile())
    builder.add_conditional_edges(START, lambda state: [Send("sub", {"note": n}) for n in "pq"])
    graph = builder.compile(saver)
    graph.invoke({}, config)
    second = before(graph, config, "sub").tasks[1].state
    fork = graph.update_state(before(graph, second, "y").config, {"log": ["edit"]})
    assert graph.invoke(None, fork)["log"] == ["x", "y", "x", "edit", "y"]
    assert calls == {"x": 3, "y": 4}


def test_a_concurrent_call_finds_its_checkpoint_whichever_starts_first(config, thread):
    calls, order = Counter(), ["p", "q"]
    child = sketch("START x y", calls).compile()

    async def both(state):
        results = await asyncio.gather(*[child.ainvoke({"log": [name]}) for name in order])
        return {"log": sorted(result["log"] for result in results)}

    graph = sketch("START both", both=both).compile(saver := InMemorySaver())
    graph.invoke({}, config)
    [of_q] = {ns for ns, _ in stored(saver, thread) if ns.endswith("|1")}
    order.reverse()
    calls.clear()
    graph.invoke(None, before(graph, namespace(config, of_q), "y").config)
    assert graph.get_state(config).values["log"] == [["p", "x", "y"], ["q", "x", "y"]]
    assert calls == {"x": 1, "y": 2}


@pytest.mark.parametrize("lasting", [None, True])
def test_a_call_that_a_retry_changed_can_be_replayed(config, lasting):
    calls = Counter()
    child = sketch("START x y", calls).compile(lasting)

    async def call(state):
        result = await child.ainvoke({"note": calls["call"]})
        if calls["call"] == 1:
            raise ConnectionError
        return {"note": result["note"]}

    retry = {"call": {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}}
    graph = sketch("START call", calls, options=retry, call=call).compile(InMemorySaver())
    graph.invoke({}, config)
    assert graph.invoke(None, inside(graph, config, "call", "y"))["note"] == 2
    assert (calls["x"], calls["y"]) == (2, 3)


def test_the_config_of_a_paused_subgraph_just_goes_on(saver, config):
    calls = Counter()
    child = sketch("START x y", calls, y=asks("ok?")).compile()
    graph = sketch("START sub, START side", calls, sub=child).compile(saver)
    graph.invoke({}, config)
    paused = graph.get_state(config, subgraphs=True).tasks[0].state.config
    assert graph.invoke(Command(resume="yes"), paused)["log"] == ["x", "yes", "side"]
    assert calls == {"x": 1, "y": 2, "side": 1}


def test_a_replay_passes_the_breakpoint_that_it_starts_at(config):
    child = sketch("START x y z").compile(interrupt_before=["y", "z"])
    graph = sketch("START sub", sub=child).compile(InMemorySaver(), interrupt_before=["sub"])
    for given in ({}, None, None, None):
        graph.invoke(given, config)
    graph.invoke(None, inside(graph, config, "sub", "y"))
    assert graph.get_state(config, subgraphs=True).tasks[0].state.next == ("z",)


def test_what_cannot_be_replayed_is_refused_and_changes_nothing(saver, config, thread):
    graph = two_deep(saver, Counter())
    graph.invoke({}, config)
    target = inside(graph, config, "middle", "inner")
    unknown = {"configurable": {**target["configurable"], "checkpoint_id": "0"}}
    old = stored(saver, thread)
    for given, where, text in [
        (None, unknown, "has no checkpoint '0'"),
        (None, namespace(config, "nowhere"), "has no subgraph state"),
        ({}, target, "must be None or an answer"),
        (Command(update={"note": 1}), target, "must be None or an answer"),
    ]:
        with pytest.raises(ValueError, match=text):
            graph.invoke(given, where)
    with pytest.raises(InvalidResumeError, match="is not waiting"):
        graph.invoke(Command(resume=1), target)
    assert (stored(saver, thread), graph.get_state(config).status) == (old, "done")
    saver.prune(thread)
    with pytest.raises(ValueError, match="has been pruned"):
        graph.invoke(None, target)


def test_a_subgraph_whose_step_was_never_saved_is_refused(config, thread):
    graph = two_deep(saver := InMemorySaver(), Counter())
    for _ in range(2):
        graph.invoke({}, config, durability="exit")
    for ns in {ns for ns, _ in stored(saver, thread)} - {""}:
        with pytest.raises(ValueError, match='durability="exit"'):
            graph.invoke(None, namespace(config, ns))


def remembering(saver, **nodes):
    """Each turn is noted by a lasting subgraph, and by another inside that one."""
    deep = sketch("START d", **nodes).compile(True)

    async def recall(state):
        return {"note": (await deep.ainvoke({"log": state["log"][-1:]}))["log"]}

    memory = sketch("START recall", recall=recall).compile(True)

    async def turn(state):
        result = await memory.ainvoke({"log": state["log"][-1:]})
        return {"note": ("".join(result["log"]), "".join(result["note"]))}

    return sketch("START turn", turn=turn).compile(saver)


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_branch_takes_lasting_subgraphs_back(saver, config, durability):
    graph = remembering(saver)

    def say(text, where=config):
        return graph.invoke(text and {"log": [text]}, where, durability=durability)["note"]

    ends = []
    for text in "123":
        graph.invoke({"log": [text]}, config)
        ends.append(graph.get_state(config).config)
    third, second, first = (s.config for s in history(graph, config) if s.next == ("turn",))
    assert say(None, second) == ("12", "1d2d")
    assert say("4") == ("124", "1d2d4d")
    assert say(None, first) == ("1", "1d")
    assert say("5", ends[2]) == ("1235", "1d2d3d5d")
    ends.append(graph.get_state(config).config)
    assert say("6", ends[0]) == ("16", "1d6d")
    assert say("7", ends[3]) == ("12357", "1d2d3d5d7d")
    fork = graph.update_state(third, {"log": ["8"]})
    assert graph.get_state(namespace(config, "turn")).values["log"] == ["1", "2"]
    assert say(None, fork) == ("128", "1d2d8d")


def test_a_replay_within_a_subgraph_takes_those_below_it_back(saver, config):
    graph = remembering(saver)
    for text in "123":
        graph.invoke({"log": [text]}, config)
    second = before(graph, namespace(config, "turn"), "recall", 1)
    assert graph.invoke(None, second.config)["note"] == ("12", "1d2d")
    fork = before(graph, config, "turn")
    assert fork.metadata["source"] == "fork"
    assert graph.invoke(None, fork.config)["note"] == ("12", "1d2d")


def test_an_edit_between_calls_belongs_to_its_own_time(config):
    graph = remembering(InMemorySaver())
    for text in "12":
        graph.invoke({"log": [text]}, config)
    graph.update_state(graph.get_state(namespace(config, "turn")).config, {"log": ["e"]})
    assert graph.get_state(config).status == "done"
    graph.invoke({"log": ["3"]}, config)
    third, second, _ = (s.config for s in history(graph, config) if s.next == ("turn",))
    assert graph.invoke(None, second)["note"][0] == "12"
    assert graph.invoke(None, third)["note"][0] == "12e3"


def test_an_answer_to_a_branch_that_was_left_finds_its_lasting_subgraph(saver, config):
    graph = remembering(saver, d=asks("ok?"))
    graph.invoke({"log": ["1"]}, config)
    left = graph.get_state(config).config
    graph.invoke({"log": ["2"]}, history(graph, config)[-1].config)
    graph.invoke(Command(resume="b"), config)
    assert graph.invoke(Command(resume="a"), left)["note"] == ("1", "1a")


def test_a_bad_input_or_a_pruned_memory_rewinds_nothing(saver, config, thread):
    graph = remembering(saver)
    for text in "123":
        graph.invoke({"log": [text]}, config)
    old = stored(saver, thread)
    with pytest.raises(Exception, match="log"):
        graph.invoke({"log": 5}, before(graph, config, "turn", 1).config)
    assert stored(saver, thread) == old
    saver.prune(thread, keep=2)
    with pytest.raises(ValueError, match=r"subgraph 'turn.*has been pruned"):
        graph.invoke(None, before(graph, config, "turn").config)


@pytest.mark.parametrize("depth", [0, 1])
def test_a_step_saved_after_its_lasting_subgraph_ran_is_replayed_from_before_it(config, depth):
    memory = sketch("START x").compile(True)

    async def recall(state):
        return {"note": (await memory.ainvoke({}))["log"]}

    graph = sketch("START recall, START ask", recall=recall, ask=asks("ok?"))
    if depth:
        graph = sketch("START sub", sub=graph.compile())
    graph = graph.compile(InMemorySaver())
    for _ in range(2):
        graph.invoke({}, config, durability="exit")
        assert graph.invoke(Command(resume=1), config)["log"][-1] == 1
    graph.invoke(None, before(graph, config, "sub" if depth else "recall").config)
    assert graph.invoke(Command(resume=1), config)["note"] == ["x", "x"]


def test_a_graph_called_under_a_send_within_a_subgraph_is_forked(saver, config):
    inner = sketch("START x y").compile()

    async def call(state):
        return await inner.ainvoke({"log": [state["note"]]})

    middle = StateGraph(State).add_node(call)
    middle.add_conditional_edges(START, lambda state: [Send("call", {"note": n}) for n in "pq"])
    graph = sketch("START middle", middle=middle.compile()).compile(saver)
    graph.invoke({}, config)
    sent = before(graph, before(graph, config, "middle").tasks[0].state, "call")
    second = graph.get_state(sent.config, subgraphs=True).tasks[1].state.config
    second = namespace(config, second["configurable"]["checkpoint_ns"])
    fork = graph.update_state(before(graph, second, "y").config, {"log": ["edit"]})
    assert graph.invoke(None, fork)["log"] == ["p", "x", "y", "q", "x", "edit", "y"]


@pytest.mark.parametrize("lasting", [None, True])
def test_a_paused_replay_outlasts_a_prune(saver, config, thread, lasting):
    calls = Counter()
    graph = two_deep(saver, calls, calling, (None, lasting), y=asks("ok?"))
    graph.invoke({}, config)
    graph.invoke(Command(resume="old"), config)
    target = inside(graph, config, "middle", "inner", "y")
    graph.invoke(None, target)
    saver.prune(thread)
    assert graph.invoke(Command(resume="new"), config)["log"] == ["a", "m", "x", "new", *"znb"]
    assert calls["x"] == 1
    saver.delete_thread(thread)
    with pytest.raises(ValueError, match="has no checkpoint"):
        graph.invoke(None, target)
    assert graph.get_state(config).status is None
