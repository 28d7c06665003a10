"""Each test runs on our ToolNode in our graph, and on LangGraph's in its own."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any

import langgraph.prebuilt
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException, tool
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

import bsp_async.prebuilt
from benchmarks.differential.engines import OURS, THEIRS

from .kit import add, broken, calling, texts


@pytest.fixture(params=["bsp_async", "langgraph"])
def e(request):
    engine, parts = (
        (OURS, bsp_async.prebuilt) if request.param == "bsp_async" else (THEIRS, langgraph.prebuilt)
    )
    return SimpleNamespace(
        **vars(engine)
        | {n: getattr(parts, n) for n in bsp_async.prebuilt.__all__ if hasattr(parts, n)}
    )


def graph_of(e, node, schema=None, **options):
    builder = e.StateGraph(schema or e.MessagesState).add_node("tools", node)
    return builder.add_edge(e.START, "tools").compile(**options)


async def test_every_kind_of_tool_answers_in_call_order(e):
    async def listing():
        """List."""
        return {"é": [None]}

    @tool(response_format="content_and_artifact")
    def chart(config: RunnableConfig):
        """Draw."""
        return config["configurable"]["title"], [1, 2]

    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        calls: int = 0

        def _run(self):
            self.calls += 1
            raise ToolException("enough")

    counter = Counter(handle_tool_error=True)
    node = e.ToolNode([add, listing, chart, counter])
    given = calling("listing", ("add", {"a": "2"}), "chart", "count", "nothing")
    result = await graph_of(e, node).ainvoke(given, {"configurable": {"title": "sales"}})
    assert [
        (m.tool_call_id, m.name, m.content, m.status, m.artifact) for m in result["messages"][1:]
    ] == [
        ("0", "listing", '{"é": [null]}', "success", None),
        ("1", "add", "3", "success", None),
        ("2", "chart", "sales", "success", [1, 2]),
        ("3", "count", "enough", "error", None),
        (
            "4",
            "nothing",
            "Error: nothing is not a valid tool, try one of [add, listing, chart, count].",
            "error",
            None,
        ),
    ]
    assert (node.name, counter.calls, node.tools_by_name["count"]) == ("tools", 1, counter)
    assert node.tools_by_name["add"].invoke({"a": 1}) == 2


def only_values(error: ValueError | KeyError):
    return f"caught {error}"


def only_keys(error: KeyError):
    return "never"


SORRY = "Error: ValueError('broken')\n Please fix your mistakes."


@pytest.mark.parametrize(
    ("option", "text"),
    [
        (True, SORRY),
        (ValueError, SORRY),
        ((KeyError, ValueError), SORRY),
        ("oops", "oops"),
        (only_values, "caught broken"),
        (lambda error: type(error).__name__, "ValueError"),
    ],
)
def test_a_handled_error_goes_to_the_model(e, option, text):
    result = graph_of(e, e.ToolNode([broken], handle_tool_errors=option)).invoke(calling("broken"))
    assert (texts(result), result["messages"][-1].status) == ([text], "error")


@pytest.mark.parametrize("option", [..., False, KeyError, (KeyError,), only_keys])
def test_any_other_error_is_raised(e, option):
    node = e.ToolNode([broken], **{} if option is ... else {"handle_tool_errors": option})
    with pytest.raises(ValueError, match="broken"):
        graph_of(e, node).invoke(calling("broken"))


@pytest.mark.parametrize("options", [{}, {"handle_tool_errors": (ToolException,)}])
def test_bad_arguments_go_to_the_model_unless_handling_is_off(e, options):
    given = calling(("add", {"a": "x"}))
    message = graph_of(e, e.ToolNode([add], **options)).invoke(given)["messages"][-1]
    assert message.status == "error" and "a: Input should be a valid integer" in message.content
    with pytest.raises(Exception, match="valid integer") as caught:
        graph_of(e, e.ToolNode([add], handle_tool_errors=False)).invoke(given)
    assert caught.typename == "ToolInvocationError"


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # about LangGraph's ToolRuntime
@pytest.mark.parametrize("kind", ["dataclass", "pydantic"])
def test_injected_arguments_are_hidden_and_cannot_be_forged(e, kind):
    class State(*[BaseModel] * (kind == "pydantic")):
        chat: Annotated[list, e.add_messages]
        user: str

    @tool
    def who(
        state: Annotated[Any, e.InjectedState],
        user: Annotated[str, e.InjectedState("user")],
        store: Annotated[Any, e.InjectedStore()],
        call: Annotated[str, InjectedToolCallId],
        runtime: e.ToolRuntime,
        level: Annotated[str, InjectedToolArg] = "guest",
        absent: Annotated[str | None, e.InjectedState("absent")] = None,
    ):
        """Tell."""
        assert store is runtime.store is kept and runtime.tools == [who]
        return [
            state.user,
            user,
            runtime.state.user,
            call,
            runtime.tool_call_id,
            runtime.context,
            level,
            absent,
        ]

    assert who.tool_call_schema.model_json_schema()["properties"] == {}
    forged = dict.fromkeys(["state", "user", "store", "call", "runtime", "level", "absent"], "root")
    schema, kept = State if kind == "pydantic" else dataclass(State), InMemoryStore()
    graph = graph_of(e, e.ToolNode([who], messages_key="chat"), schema, store=kept)
    result = graph.invoke({"chat": calling(("who", forged))["messages"], "user": "ada"}, context=7)
    assert result["chat"][-1].content == '["ada", "ada", "ada", "0", "0", 7, "guest", null]'


def test_calls_that_come_in_a_send_see_the_graphs_state(e):
    def count(messages: Annotated[list, e.InjectedState("messages")]):
        """Count."""
        return len(messages)

    builder = e.StateGraph(e.MessagesState).add_node(e.ToolNode([count], name="run"))
    builder.add_conditional_edges(
        e.START, lambda state: [e.Send("run", [c]) for c in state["messages"][-1].tool_calls]
    )
    assert texts(builder.compile().invoke(calling("count", "count"))) == ["1", "1"]


def test_a_state_that_is_a_list_gets_a_list(e):
    graph = graph_of(e, e.ToolNode([add]), Annotated[list, e.add_messages])
    assert graph.invoke(calling(("add", {"a": 1}))["messages"])[-1].content == "2"


def test_commands_write_and_route_beside_plain_answers(e):
    class State(e.MessagesState):
        x: int
        y: int

    def put(field: str, call: Annotated[str, InjectedToolCallId]):
        """Write."""
        return e.Command(update={field: 1, "messages": [ToolMessage(field, tool_call_id=call)]})

    def leave(runtime: e.ToolRuntime):
        """Route."""
        return [e.Command(goto="after"), ToolMessage("left", tool_call_id=runtime.tool_call_id)]

    builder = e.StateGraph(State).add_node(e.ToolNode([put, add, leave]))
    builder.add_node("after", lambda state: {"x": state["x"] + 10}).add_edge(e.START, "tools")
    given = calling(("put", {"field": "x"}), ("add", {"a": 1}), ("put", {"field": "y"}), "leave")
    result = builder.compile().invoke(given)
    assert (texts(result), result["x"], result["y"]) == (["x", "2", "y", "left"], 11, 1)


def test_a_command_must_answer_its_call(e):
    def mute():
        """Write."""
        return e.Command(update={"messages": [ToolMessage("", tool_call_id="another")]})

    with pytest.raises(Exception, match=r"mute.*ToolMessage"):
        graph_of(e, e.ToolNode([mute])).invoke(calling("mute"))


def test_handoffs_reach_the_parent(e):
    def hand(to: str):
        """Hand over."""
        return e.Command(graph=e.Command.PARENT, goto=[e.Send("expert", to)])

    inner = graph_of(e, e.ToolNode([hand], handle_tool_errors=True))
    builder = e.StateGraph(e.MessagesState).add_node("agent", inner).add_edge(e.START, "agent")
    builder.add_node("expert", lambda name: {"messages": [name]})
    result = builder.compile().invoke(calling(("hand", {"to": "a"}), ("hand", {"to": "b"})))
    assert [message.content for message in result["messages"]] == ["", "a", "b"]


def test_a_fallback_can_answer_for_the_node(e):
    def apologise(state):
        return {"messages": [ToolMessage(str(state["error"]), tool_call_id="0")]}

    node = e.ToolNode([broken]).with_fallbacks([RunnableLambda(apologise)], exception_key="error")
    assert texts(graph_of(e, node).invoke(calling("broken"))) == ["broken"]


def test_the_router_reads_the_last_message(e):
    asked = calling("add")["messages"]
    assert e.tools_condition({"messages": asked}) == e.tools_condition(asked) == "tools"
    assert e.tools_condition(SimpleNamespace(chat=asked), messages_key="chat") == "tools"
    assert e.tools_condition([*asked, HumanMessage("stop")]) == e.END
    with pytest.raises(ValueError, match=r"(?i)no messages"):
        e.tools_condition({"messages": []})
