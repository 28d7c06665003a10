import html
import re

import pytest

from bsp_async._graph.drawing import GraphDrawing
from bsp_async._types.topology import START, Choice, Topology

from .shapes import shape

AWKWARD_NAMES = [
    "硬性审核",
    "end",
    "subgraph",
    'say "hi"',
    "it's",
    "a[0] (b) {c}",
    "<b>bold</b><img src=x onerror=alert(1)>",
    "**bold** _x_ `code`",
    "__private__",
    "1. first",
    "- item",
    "two\nlines",
    "a --> b; c | d",
    "#35; &amp; %% note",
    "$$x^2$$",
    "fa:fa-user",
    "direction LR",
    "back\\slash\\n",
    "%%{init: {}}%%",
    "👩‍💻 ﬂ°°35¶ß",
]


def draw(topology, **subgraphs):
    return GraphDrawing(topology, subgraphs).draw_mermaid()


def test_draws_routers_gotos_list_edges_and_waiting_nodes():
    text = "START a; START b; a b & j; j ? a END; j ! d; d ?"
    assert draw(shape(text, j="all", d="defer")).splitlines() == [
        "flowchart TD",
        '    entry(["START"])',
        '    n0["a"]',
        '    n1["b"]',
        '    n2{{"j<br>(join: all)"}}',
        '    n3{{"d<br>(deferred)"}}',
        '    exit(["END"])',
        "    entry --> n0",
        "    entry --> n1",
        '    all0(("all"))',
        "    n0 === all0",
        "    n1 === all0",
        "    all0 ==> n2",
        '    n2 --- n2r0{"route"}',
        "    n2r0 -.-> n0",
        "    n2r0 -.-> exit",
        '    n2 -.->|"goto"| n3',
        '    n3 --- n3r0{"route"}',
        '    n3r0 -.-> n3r0any>"any node"]',
    ]


def test_a_subgraph_used_twice_gets_its_own_ids_each_time():
    inner = GraphDrawing(shape("START a END"), {})
    middle = GraphDrawing(shape("START a END"), {"a": inner})
    source = draw(shape("START a b END"), a=middle, b=inner)
    declared = re.findall(r"^ *(?:subgraph )?(\w+) ?[\[(]", source, re.MULTILINE)
    assert len(declared) == len(set(declared)) == 13
    assert source.count("subgraph ") == source.split().count("end") == 3
    assert "n0 --> n1" in source


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_any_name_is_written_as_text(name):
    router = Choice("router", name, ((f"{name}2", name),))
    source = draw(Topology([name], {}, [], {START: [router]}, {}))
    labels = re.findall(r'"([^"]*)"', source)[1:]
    decoded = [html.unescape(re.sub(r"#\d+;", r"&\g<0>", label)) for label in labels]
    assert decoded == [text.replace("\n", "<br>") for text in (name, name, f"{name}2")]
    for label in labels:
        assert re.fullmatch(r"([\w -]|#\d+;|<br>)+", label)
        assert "direction " not in label


def test_ordinary_names_stay_readable_and_invisible_characters_are_spelled_out():
    source = draw(Topology(["hard_review 2-b", "硬性审核", "a\0\ud800"], {}, [], {}, {}))
    assert '["hard_review 2-b"]' in source
    assert '["硬性审核"]' in source
    assert '["a#92;x00#92;ud800"]' in source
