import asyncio
import gc
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from bsp_async import START, Command, Send, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.tracing import Timeline

from .graphs import AT_ONCE, THREAD, everything, fails_once, fan_out, uneven, wired
from .scripted import Job, scripted

LANES = [Job("a1", 5), Job("b1", 1)], [Job("a2", 1, "a1"), Job("b2", 3, "b1")]


def room(*steps):
    return re.search(r"at most (.*) \(", str(scripted(*steps)))[1]


def test_the_table_names_the_straggler_the_wait_and_the_critical_path():
    assert str(scripted(*LANES)).splitlines() == [
        "graph: done after 8.00 s, 2 steps, 4 tasks",
        "step    time  tasks   straggler    idle  notes",
        "1     5.00 s  a1, b1  a1         4.00 s",
        "2     3.00 s  a2, b2  b2         2.00 s",
        "Critical path: a1 -> a2 (6.00 s)",
        "Lookahead could save at most 2.00 s (25%).",
    ]


def test_a_chain_leaves_lookahead_nothing():
    assert room([Job("a", 2)], [Job("b", 3, "a")]) == "0.0 ms"


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        ({"reads": ("y",)}, "2.00 s"),
        ({"reads": ("x", "y")}, "0.0 ms"),
        ({"kind": "list edge"}, "0.0 ms"),
        ({"waits": True}, "0.0 ms"),
    ],
)
def test_a_join_can_start_early_only_if_it_needs_nothing_from_the_straggler(join, expected):
    first = [Job("slow", 5, writes=("x",)), Job("quick", 1, writes=("y",))]
    assert room(first, [Job("join", 2, "slow quick", **join)]) == expected


def test_time_that_an_early_start_saved_is_not_offered_again():
    steps = LANES[0], [Job("a2", 1, "a1"), Job("b2", 3, "b1", head_start=4)]
    assert room(*steps) == "0.0 ms"


def test_room_inside_a_subgraph_counts_as_far_as_its_siblings_allow():
    assert room([Job("team", 8, inside=LANES)]) == "2.00 s"
    assert room([Job("team", 8, inside=LANES), Job("other", 7)]) == "1.00 s"


def test_a_long_run_shows_its_ends_and_its_slowest_steps():
    steps = [
        [Job("slow" if number == 250 else "tick", 1 + (number == 250))] for number in range(500)
    ]
    table = str(scripted(*steps))
    assert len(table.splitlines()) < 70
    assert re.search(r"\n251 +2.00 s +slow", table)


def test_columns_line_up_under_wide_characters():
    _, _, wide, narrow, *_ = str(
        scripted([Job("评审", 2), Job("x", 1)], [Job("abcd", 2), Job("y", 1)])
    ).splitlines()
    assert wide.index("1.00 s") + 4 == narrow.index("1.00 s")


async def test_the_table_says_why_a_node_ran_again():
    await uneven().compile().ainvoke({}, observers=[timeline := Timeline()])
    assert re.search(r"\n3 .* report +report again, after soft\b", str(timeline))


async def test_the_table_notes_each_kind_of_attempt_and_ending():
    graph = everything()
    await graph.ainvoke({"topic": ""}, THREAD, observers=[timeline := Timeline()])
    await graph.ainvoke(Command(resume="yes"), THREAD, observers=[timeline])
    paused, resumed = str(timeline).split("\n\n")
    for note in (
        "1 retry; 1 hedge; dropped: search",
        "inside team:",
        "1 early start",
        "paused: approve",
    ):
        assert note in paused
    assert resumed.startswith("everything on thread 't': done")


async def test_a_retry_deep_in_a_subgraph_is_noted_on_its_parent():
    graph = wired((START, "flaky"), flaky=(fails_once(), {"retry_policy": AT_ONCE})).compile()
    for name in ("squad", "team"):
        graph = wired((START, name), **{name: graph}).compile()
    await graph.ainvoke({}, observers=[timeline := Timeline()])
    assert str(timeline).splitlines()[2].endswith("1 retry inside team")


async def test_a_large_payload_is_cut_short_but_keeps_its_small_fields():
    payload = {**{f"text{n}": "x" * 10**5 for n in range(20)}, "id": f"doc-{'7' * 32}"}
    graph = fan_out(lambda _: None, [payload, {n: n for n in range(10**4)}]).compile()
    await graph.ainvoke({}, observers=[timeline := Timeline()])
    assert payload["id"] in timeline.to_html()
    assert len(timeline.to_html()) < len(Timeline().to_html()) + 4000


async def test_it_can_be_read_in_the_middle_of_a_run():
    timeline = Timeline()

    async def peeks(state):
        return {"log": [str(timeline), timeline.to_html()]}

    result = await wired((START, "a"), a=peeks).compile(observers=[timeline]).ainvoke({})
    assert "running: a" in result["log"][0]
    assert '"status":"running"' in result["log"][1]


async def test_without_patches_no_value_reaches_the_page():
    def fails(state):
        raise ValueError("secret error")

    builder = wired(
        (START, "asks"), (START, "writes"), ("asks", "fails"),
        asks=lambda _: {"topic": interrupt("secret question")},
        writes=lambda _: {"log": ["secret patch"]}, sent=lambda _: None, fails=fails,
    )  # fmt: skip
    builder.add_conditional_edges(START, lambda _: Send("sent", "secret payload"))
    full, bare = Timeline(), Timeline(patches=False)
    graph = builder.compile(InMemorySaver(), observers=[full, bare])
    await graph.ainvoke({}, THREAD)
    with pytest.raises(ValueError, match="secret"):
        await graph.ainvoke(Command(resume="secret answer"), THREAD)
    kinds = {"question", "patch", "payload", "answer", "error"}
    assert set(re.findall(r"secret (\w+)", full.to_html())) == kinds
    assert "secret" not in bare.to_html() + str(bare)
    assert "ValueError" in str(bare)


async def test_odd_values_are_recorded_briefly_and_not_kept_alive(caplog):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    loop, references = [], []
    loop.append(loop)

    async def writes(state):
        references.append(weakref.ref(odd := Unprintable()))
        return {"log": [odd, loop, "x" * 10**6, list(range(10**5))], "topic": 10**5000}

    await wired((START, "a"), a=writes).compile().ainvoke({}, observers=[timeline := Timeline()])
    await asyncio.sleep(0)
    gc.collect()
    assert references[0]() is None
    assert "Unprintable" in timeline.to_html()
    assert len(timeline.to_html()) < len(Timeline().to_html()) + 5000
    assert caplog.records == []


def test_control_characters_in_a_name_do_not_reach_the_terminal():
    table = str(scripted([Job("\x1b[2Jwiped\n", 1)]))
    assert "\x1b" not in table
    assert r"\x1b[2Jwiped\n" in table


def test_runs_on_several_threads_share_one_timeline(caplog):
    graph = uneven().compile(observers=[timeline := Timeline()])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(graph.invoke, [{}] * 20))
    assert str(timeline).count("3 steps, 5 tasks") == 20
    assert caplog.records == []
    timeline.clear()
    assert str(timeline).startswith("No run recorded yet")
