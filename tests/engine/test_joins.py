"""List edges, `defer` and `join="all"`, seen as the steps of a real run."""

import warnings
from collections import Counter
from typing import Literal

import pytest

from bsp_async import END, Command, Send, UnevenJoinWarning, UnfinishedJoinWarning

from .kit import steps_of, wired, writes
from .workflows import Workflow

ALL, ANY, DEFER = {"join": "all"}, {"join": "any"}, {"defer": True}
UNEVEN = "START>a START>b b>c a>j c>j"
BESIDE = "START>u u>v v>w w>x"


def looped(builder, source, target, laps=2):
    def again(state):
        return target if state["log"].count(source) < laps else END

    return builder.add_conditional_edges(source, again, [target, END])


@pytest.mark.parametrize(
    ("edges", "options", "steps"),
    [
        (UNEVEN, {"j": ANY}, ["a b", "j c", "j"]),
        (f"{UNEVEN} {BESIDE}", {"j": ALL}, ["a b u", "c v", "w j", "x"]),
        (f"{UNEVEN} {BESIDE}", {"j": DEFER}, ["a b u", "c v", "w", "x", "j"]),
        (f"START>k {UNEVEN} j>k", {"j": ALL, "k": ALL}, ["a b", "c", "j", "k"]),
        (f"START>k {UNEVEN} j>k", {"j": DEFER, "k": DEFER}, ["a b", "c", "k j", "k"]),
        ("START>d START>j d>j", {"d": DEFER, "j": ALL}, ["j", "d", "j"]),
        ("START>a a>k START>j", {"k": DEFER, "j": DEFER}, ["a", "j k"]),
        ("START>a START>b b>c a+c>j", {}, ["a b", "c", "j"]),
        ("START>a START>b b>c a+c>j a>j", {"j": ANY}, ["a b", "j c", "j"]),
        ("START>a START>b b>a b>c c>d a+d>j", {"a": ANY}, ["a b", "a c", "d", "j"]),
        (f"START>a START>b a+b>j {BESIDE}", {"j": DEFER}, ["a b u", "v", "w", "x", "j"]),
    ],
    ids=[
        "any_runs_twice_without_warning",
        "all_ignores_unrelated_branches",
        "defer_waits_for_unrelated_branches",
        "chained_joins_fire_upstream_first",
        "chained_defers_start_together",
        "a_waiting_defer_blocks_no_join",
        "defers_go_in_trigger_order",
        "a_list_edge_waits_across_steps",
        "a_separate_edge_fires_on_its_own",
        "repeats_of_one_source_count_once",
        "a_list_edge_into_a_defer",
    ],
)
async def test_a_join_runs_in_the_step_that_its_rule_gives(edges, options, steps):
    assert await steps_of(wired(edges, **options).compile()) == steps


async def test_join_all_runs_when_a_router_skips_a_branch():
    builder = wired("START>a START>b a>j c>j", j=ALL)
    builder.add_conditional_edges("b", lambda state: END, ["c", END])
    assert await steps_of(builder.compile()) == ["a b", "j"]


async def test_a_list_edge_left_half_filled_warns_and_nothing_carries_over():
    builder = wired("START>b a+c>j").add_conditional_edges("b", lambda state: state["items"])
    graph = builder.compile()
    for taken, skipped in ("ac", "ca"):
        with pytest.warns(UnfinishedJoinWarning, match=f"'j' was still waiting for '{skipped}'"):
            assert (await graph.ainvoke({"items": [taken]}))["log"] == ["b", taken]
    with pytest.raises(UnfinishedJoinWarning, match='join="all"'):
        await builder.compile(strict=True).ainvoke({"items": ["a"]})


@pytest.mark.parametrize(
    ("into_j", "options"), [("a>j c>j", ALL), ("a>j c>j", DEFER), ("a+c>j", {})]
)
async def test_a_join_in_a_loop_runs_once_each_lap(into_j, options):
    builder = looped(wired(f"START>top top>a top>b b>c {into_j}", j=options), "j", "top")
    assert await steps_of(builder.compile()) == ["top", "a b", "c", "j"] * 2


@pytest.mark.parametrize("declared", [["top", END], None])
async def test_chained_joins_in_a_loop_fire_upstream_first(declared):
    builder = wired("START>top top>k top>a top>b b>c a>j c>j j>k", j=ALL, k=ALL)
    builder.add_conditional_edges("k", lambda s: "top" if len(s["log"]) < 7 else END, declared)
    assert await steps_of(builder.compile()) == ["top", "a b", "c", "j", "k"] * 2


async def test_a_join_beside_a_loop_is_not_held_by_the_way_back():
    builder = looped(wired("START>top top>j top>a a>j top>b b>c c>m", j=ALL), "m", "top")
    assert await steps_of(builder.compile()) == ["top", "a b", "c j", "m"] * 2


async def runs_as_expected(workflow):
    """And whether `compile` warned that it might not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        graph = workflow.builder.compile(recursion_limit=1000)
    is_right = Counter((await graph.ainvoke({}))["log"]) == workflow.expected
    return is_right, any("lap" in str(warning.message) for warning in caught)


async def test_in_structured_workflows_each_join_runs_once_a_lap_with_no_warning():
    for seed in range(150):
        assert await runs_as_expected(Workflow(seed)) == (True, False), seed


@pytest.mark.parametrize("flaw", [{"lag": 4}, {"undeclared": 0.5}], ids=str)
async def test_compile_warns_of_each_workflow_that_the_rule_gets_wrong(flaw):
    seen = Counter([await runs_as_expected(Workflow(seed, **flaw)) for seed in range(150)])
    assert seen[False, True] and not seen[False, False]
    assert seen[True, False] > 5 * seen[True, True]


@pytest.mark.parametrize(
    ("edges", "declared", "message"),
    [
        ("a>b b>j top>m", ["top", END], "next lap before the branches from 'top' have reached 'j'"),
        ("a>j top>b b>m", None, "laps of 'j' apart, because a router of 'm' declares no targets"),
    ],
)
def test_a_doubt_about_laps_names_its_cause_and_stays_a_warning(edges, declared, message):
    builder = wired(f"START>top top>j top>a {edges}", j=ALL)
    builder.add_conditional_edges("m", lambda state: END, declared)
    with pytest.warns(UnevenJoinWarning, match=message):
        builder.compile(strict=True)


@pytest.mark.parametrize("is_default", [False, True])
async def test_a_join_waits_for_the_declared_goto_of_an_error_handler(is_default):
    def declined(state) -> Command[Literal["j"]]:
        return Command(goto="j")

    builder = wired("START>a START>b a>j", j=ALL).add_edge("b", "c")
    builder.add_node("c", lambda state: 1 / 0, error_handler=None if is_default else declined)
    if is_default:
        builder.set_node_defaults(error_handler=declined)
    assert (await builder.compile().ainvoke({}))["log"] == ["a", "b", "j"]


async def test_joins_that_truly_tie_go_together():
    builder = wired("START>j START>k", j=ALL, k=ALL)
    looped(looped(builder, "j", "k", laps=1), "k", "j", laps=1)
    assert await steps_of(builder.compile()) == ["j k"]


async def test_a_join_waits_for_a_loop_that_feeds_it():
    builder = wired("START>a START>b a>j", j=ALL)
    builder.add_conditional_edges("b", lambda s: "b" if len(s["log"]) < 4 else "j", ["b", "j"])
    assert await steps_of(builder.compile()) == ["a b", "b", "b", "j"]


@pytest.mark.parametrize(
    ("declared", "steps"), [(None, ["a b", "c", "j"]), ([END], ["a b", "c j"])]
)
async def test_a_router_with_undeclared_targets_may_reach_any_join(declared, steps):
    builder = wired("START>a START>b b>c a>j", j=ALL)
    builder.add_conditional_edges("c", lambda state: END, declared)
    assert await steps_of(builder.compile()) == steps


@pytest.mark.parametrize(
    ("declared", "steps"), [(("j",), ["a b", "c", "j"]), (None, ["a b", "c j", "j"])]
)
async def test_only_a_declared_goto_is_foreseen(declared, steps):
    builder = wired("START>a START>b a>j", j=ALL).add_edge("b", "c")
    builder.add_node("c", writes(Command(goto="j")), destinations=declared)
    assert await steps_of(builder.compile()) == steps


@pytest.mark.parametrize("options", [ALL, DEFER])
async def test_sends_to_a_waiting_node_wait_too_and_each_runs(options):
    builder = wired("START>a START>b b>c c>j", j=options)
    builder.add_conditional_edges("a", lambda state: [Send("j", 1), Send("j", 2)], ["j"])
    assert await steps_of(builder.compile()) == ["a b", "c", "j j j"]


async def test_a_send_that_waited_merges_before_a_newer_one():
    builder = wired("START>a START>b b>c c>j", j=ALL, k={})
    builder.add_conditional_edges("a", lambda state: Send("j", 1), ["j"])
    builder.add_conditional_edges("c", lambda state: Send("k", 1), ["k"])
    assert (await builder.compile().ainvoke({}))["log"] == ["a", "b", "c", "j", "j", "k"]


def test_strict_refuses_an_uneven_join():
    with pytest.raises(UnevenJoinWarning, match=r"(?s)a -> j.*b -> c -> j.*join=\"all\""):
        wired(UNEVEN).compile(strict=True)
