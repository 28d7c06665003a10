import pytest

HEAD = """
import operator
from typing import *
from bsp_async import *

class State(TypedDict):
    score: int
    log: Annotated[list, operator.add]

class Scored(TypedDict):
    score: int

class Update(TypedDict, total=False):
    score: int
    log: list

def wire(edges, **nodes):
    builder, pairs = StateGraph(State), [edge.split(">") for edge in edges.split()]
    for name in dict.fromkeys([*(target for _, target in pairs), *nodes]):
        builder.add_node(name, nodes.get(name, lambda state: None))
    for source, target in pairs:
        builder.add_edge(source or START, target)
    return builder

def annotated(state) -> Scored: ...
def whole(state) -> State: ...
def partial(state) -> Update: ...
def literal(state):
    def inner():
        return {}
    return {"score": 1, "log": []}
def commands(state):
    return Command(update=dict(score=1))
def sometimes(state):
    if state:
        return {"score": 1}
    return {}
short = lambda state: {"score": 1}

UNEVEN = ">a >b a>j b>c c>j"
"""


@pytest.fixture
def check(cli, project):
    def check(expression, options="--json"):
        (project / "checked.py").write_text(f"{HEAD}\ng = {expression}\n")
        return cli(f"check checked.py:g {options}")

    return check


def kinds(ended):
    assert ended.code == bool(ended.json["findings"])
    return [finding["kind"] for finding in ended.json["findings"]]


def test_a_sound_graph_prints_its_supersteps(check):
    ended = check("wire('>a >b a>j b>j', c=short).add_conditional_edges('j', len, ['c', END])", "")
    assert ended.code == 0
    assert ended.out.splitlines()[1:4] == ["  1  a, b", "  2  j", "  3  c?"]
    assert ended.out.endswith("No findings.\n")


@pytest.mark.parametrize("form", ["", ".compile()", ".compile(strict=True)"])
def test_an_uneven_join_is_reported_once(check, form):
    ended = check(f"wire(UNEVEN){form}", "")
    assert (ended.code, ended.err) == (1, "")
    assert ended.out.count("START -> b -> c -> j") == 1
    assert ended.out.endswith("1 finding.\n")


@pytest.mark.parametrize(
    "other",
    ["annotated", "literal", "commands", "short", "partial", "wire('>x', x=short).compile()"],
)
def test_parallel_writers_of_a_plain_field_are_found(check, other):
    [finding] = check(f"wire('>a >b', a=literal, b={other})").json["findings"]
    assert finding["message"].startswith("'a' and 'b' write 'score'")
    assert finding["message"].endswith("score: Annotated[int, operator.add]")


@pytest.mark.parametrize(
    "graph",
    [
        "wire('>a a>b', a=literal, b=literal)",
        "wire('>a >b', a=whole, b=whole)",
        "wire('>a >b', a=partial, b=partial)",
        "wire('>a >b', a=literal, b=sometimes)",
        "wire('', a=literal, b=literal).add_conditional_edges(START, len, ['a', 'b'])",
    ],
)
def test_writers_that_need_not_clash_are_let_be(check, graph):
    assert kinds(check(graph)) == []


def test_an_unreachable_node_is_found(check):
    assert kinds(ended := check("wire('>a', lost=short)")) == ["unreachable node"]
    assert "'lost'" in ended.out


@pytest.mark.parametrize(
    ("form", "option", "expected"),
    [
        (".compile(recursion_limit=3)", "", []),
        (".compile(recursion_limit=2)", "", ["step budget"]),
        (".compile().with_config(recursion_limit=2)", "", ["step budget"]),
        (".compile(recursion_limit=2)", "--recursion-limit 3", []),
        (".add_edge('c', 'a')", "", ["step budget"]),
    ],
)
def test_the_budget_must_cover_the_shortest_run(check, form, option, expected):
    assert kinds(check(f"wire('>a a>b b>c'){form}", f"--json {option}")) == expected


def test_findings_in_a_subgraph_say_where_they_are(check):
    [finding] = check("wire('>team', team=wire(UNEVEN).compile())").json["findings"]
    assert (finding["kind"], finding["subgraph"]) == ("uneven join", "team")
