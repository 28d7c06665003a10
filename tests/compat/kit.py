import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from benchmarks.differential.engines import OURS

START, END = "__start__", "__end__"
T = {"configurable": {"thread_id": "t"}}
ROWS = {}  # each row's tests, by its title


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    x: int


def row(title):
    """Marks the test that shows both sides of a row of the migration page."""

    def note(test):
        ROWS.setdefault(title, []).append(test)
        return test

    return note


def either(e, ours, theirs, switched=None):
    """Under the switch, `e.sides` says each time which of the three to expect."""
    side = next(e.sides) if hasattr(e, "sides") else "o" if e is OURS else "t"
    return {"o": ours, "t": theirs, "s": switched}[side]


def attempt(call, *args, **kwargs):
    """The result, or the name of the error."""
    try:
        return call(*args, **kwargs)
    except Exception as error:
        return type(error).__name__


def schema_of(**fields):
    return TypedDict("Schema", fields)


def says(name, **patch):
    return lambda state: {"log": [name], **patch}


def asks(e, *questions):
    return lambda state: {"log": [e.interrupt(question) for question in questions or "?"]}


def fails(state):
    raise ValueError("broken")


def fails_once(patch):
    calls = []

    def node(state):
        calls.append(1)
        return fails(state) if len(calls) == 1 else patch

    return node


def wired(e, edges, schema=State, **nodes):
    """`edges` is like "S>a a>b a+b>c", where S is START. A node not given logs its name.

    A node may be given as `(function, options)`.
    """
    pairs = [edge.split(">") for edge in edges.split()]
    names = [name for pair in pairs for end in pair for name in end.split("+") if name != "S"]
    builder = e.StateGraph(schema)
    for name in dict.fromkeys([*names, *nodes]):
        node = nodes.get(name, says(name))
        action, options = node if isinstance(node, tuple) else (node, {})
        builder.add_node(name, action, **options)
    for source, target in pairs:
        sources = START if source == "S" else source.split("+") if "+" in source else source
        builder.add_edge(sources, target)
    return builder


def single(e, node, schema=State, **options):
    return wired(e, "S>a", schema, a=(node, options)).compile()


def saved(e, edges, schema=State, **nodes):
    return wired(e, edges, schema, **nodes).compile(e.InMemorySaver())


def questions(result):
    return [question.value for question in result["__interrupt__"]]


def outline(graph, config=T):
    """Source and step of each checkpoint, oldest first."""
    entries = [entry.metadata for entry in graph.get_state_history(config)]
    return [(entry["source"], entry["step"]) for entry in reversed(entries)]


@dataclass
class Unlisted:
    """No schema names it."""

    x: int
