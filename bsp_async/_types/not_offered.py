"""What LangGraph has and bsp_async does not. Each use fails with what to do instead."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .errors import NotSupportedError

_DRAIN = "Start runs with a Runner, which stops them at a barrier."


def _by_name(groups: dict[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in groups.items() for name in names.split()}


_NAMES = _by_name(
    {
        "BaseStore InMemoryStore": (
            "compile(store=...) takes any object, so keep importing yours from langgraph.store."
        ),
        "BaseChannel LastValue AnyValue Topic DeltaChannel "
        "BinaryOperatorAggregate NamedBarrierValue LastValueAfterFinish TranscriptChannel "
        "NamedBarrierValueAfterFinish": "Use a reducer, as in Annotated[list, operator.add].",
        "create_react_agent": "Join a model's node to a ToolNode, as examples/tool_agent.py does.",
        "MessageGraph": "Use StateGraph(MessagesState).",
        "Pregel NodeBuilder": "Use StateGraph and CompiledStateGraph.",
        "RunControl GraphDrained": _DRAIN,
        "TracePolicy GraphCallbackHandler": "Use an observer from bsp_async.tracing.",
        "NodeInterrupt": "Call interrupt(value).",
        "GraphInterrupt GraphBubbleUp ParentCommand": (
            "`except Exception` lets a pause through here, so delete the clause that re-raises it."
        ),
        "UnknownInterruptError is_invalid_resume": "Catch InvalidResumeError.",
        "EmptyChannelError": "A field with no value is absent from the state.",
        "input_message_id": "Give the input message an id of your own.",
        "ServerInfo": "Pass what a node needs to know in `context`.",
        "TAG_NOSTREAM": 'Use the tag "nostream".',
        "TAG_HIDDEN": 'Use the tag "langsmith:hidden".',
        "StreamMode StreamPart Durability Checkpointer All": "Annotate with the plain type.",
        "MemorySaver": "Import InMemorySaver from bsp_async.checkpoint.",
        "AsyncSqliteSaver": "SqliteSaver(path), from bsp_async.checkpoint, serves async code too.",
        "AsyncPostgresSaver": "PostgresSaver(dsn), from bsp_async.checkpoint, is async.",
        "JsonPlusSerializer": "List your classes on the saver, with types=[...].",
    }
)
_ELSEWHERE = _by_name(
    {
        "BaseCheckpointSaver InMemorySaver PostgresSaver SqliteSaver": "checkpoint",
        "BaseCache InMemoryCache": "cache",
        "InjectedState InjectedStore ToolNode ToolRuntime tools_condition": "prebuilt",
    }
)

_ATTRIBUTES = _by_name(
    {
        "control drain_requested drain_reason": _DRAIN,
        "server_info": "Pass what a node needs to know in `context`.",
        "step_timeout": "Use set_node_defaults(timeout=...) on the builder.",
        "config": "A node or tool can call get_config(). A graph's is set by with_config(...).",
        "nodes edges to_json": (
            "graph.get_graph().draw_mermaid() shows the nodes and edges, and graph.get_subgraphs() "
            "lists the subgraphs. To test one node, call its function."
        ),
        "channels": "graph.get_output_jsonschema() lists the fields.",
        "aget_graph": "Call get_graph(), which does not block.",
        "draw_mermaid_png draw_png draw_ascii print_ascii": "Use draw_mermaid().",
    }
)
_SET_ELSEWHERE = {
    **{
        name: f'Use compile({name}=...), or make a copy: graph.copy({{"{name}": ...}}).'
        for name in ("name", "checkpointer", "store", "cache")
    },
    "stream_mode": "Pass stream_mode to each call.",
    "retry_policy": "Use set_node_defaults(retry_policy=...) on the builder.",
    "debug": "Use compile(debug=True).",
    "interrupt_before_nodes": "Use compile(interrupt_before=...).",
    "interrupt_after_nodes": "Use compile(interrupt_after=...).",
}


class _MissingName(NotSupportedError, ImportError):
    """Not an AttributeError, whose message `from ... import` would throw away."""


class _MissingAttribute(NotSupportedError, AttributeError):
    """Leaves `hasattr` false."""


def missing_name(module: str, name: str) -> Exception:
    """The error for a module's `__getattr__` to raise."""
    if name in _NAMES:
        return _MissingName(f"bsp_async does not offer {name}. {_NAMES[name]}")
    if name in _ELSEWHERE:
        return _MissingName(f"Import {name} from bsp_async.{_ELSEWHERE[name]}.")
    return AttributeError(f"module {module!r} has no attribute {name!r}")


class ExplainsMissing:
    """For a class whose namesake in LangGraph has more attributes."""

    __slots__ = ()

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            if name in _ATTRIBUTES:
                raise _MissingAttribute(f"bsp_async does not offer .{name}. {_ATTRIBUTES[name]}")
            return object.__getattribute__(self, name)


class RefusesSettings(ExplainsMissing):
    """A LangGraph graph can be set up by assigning to it. Here that would do nothing."""

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name in _SET_ELSEWHERE or name == "step_timeout":
                advice = _SET_ELSEWHERE.get(name) or _ATTRIBUTES[name]
                raise _MissingAttribute(f"A compiled graph's .{name} cannot be set. {advice}")
            object.__setattr__(self, name, value)


def refuse_langgraph(value: Any, where: str) -> None:
    """Raise for an object of LangGraph's own, which a half-changed program still has."""
    for kind in type(value).__mro__:
        if kind.__module__.startswith("langgraph."):
            name = kind.__name__
            if name in ("Command", "Send", "Overwrite", "RetryPolicy", "TimeoutPolicy"):
                advice = f"Import {name} from bsp_async."
            elif name in _ELSEWHERE:
                advice = f"Import {name} from bsp_async.{_ELSEWHERE[name]}."
            else:
                advice = _NAMES.get(name, "Build it with bsp_async's StateGraph.")
            raise NotSupportedError(f"{where} LangGraph's {name}, which cannot run here. {advice}")
