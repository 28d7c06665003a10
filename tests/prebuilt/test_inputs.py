"""Dict messages, half-moved tools, unit tests, and mistakes."""

import subprocess
import sys
from dataclasses import make_dataclass
from typing import Annotated, Any, TypedDict

import langchain.tools
import langgraph.prebuilt
import langgraph.types
import pytest
from langchain_core.tools import InjectedToolArg, tool
from pydantic import BaseModel, Field, ValidationError, model_validator

from bsp_async import (
    ArgumentTypeError,
    Command,
    InvalidArgumentError,
    InvalidGraphError,
    InvalidUpdateError,
    MessagesState,
    NoCheckpointerError,
    NotSupportedError,
    Runtime,
    add_messages,
)
from bsp_async.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime

from .kit import add, calling, graph_of, texts


class State(MessagesState):
    secret: str


def openai_call(name, arguments, id="0"):
    return {"type": "function", "id": id, "function": {"name": name, "arguments": arguments}}


def test_a_conversation_of_dicts_gets_dicts():
    class Chat(TypedDict):
        messages: Annotated[list, add_messages(format="dict")]

    calls = [openai_call("add", '{"a": 1}'), openai_call("add", '{"a": ', "1")]
    given = {"messages": [{"role": "assistant", "content": None, "tool_calls": calls}]}
    good, bad = ToolNode([add]).invoke(given)["messages"]
    assert good == {"role": "tool", "content": "2", "name": "add", "tool_call_id": "0"}
    assert bad["status"] == "error" and "JSON object" in bad["content"]
    assert ToolNode([add]).invoke(calls[0]) == {"messages": [good]}
    assert graph_of(ToolNode([add]), Chat).invoke(given)["messages"][1]["content"] == "2"


@pytest.mark.parametrize("is_installed", [True, False])
def test_plain_functions_need_no_langchain(is_installed):
    script = f"""
import sys
from typing import Annotated
if not {is_installed}:
    sys.modules["langchain_core"] = None
from bsp_async import *
from bsp_async.prebuilt import ToolNode, tools_condition

def add(a: int, schema: "list[int]" = ()):
    return {{"sum": a + sum(schema)}}

async def keep(text):
    return Command(update=dict(messages=[dict(role="tool", content=text, tool_call_id="2")]))

if not {is_installed}:
    from bsp_async.prebuilt import InjectedStore, ToolRuntime

    async def keep(text, store: Annotated[dict, InjectedStore], runtime: ToolRuntime[None]):
        return store["text"] if runtime.tool_call_id == "2" else None

asked = [("add", dict(a="1", schema=[2])), ("add", dict(a="x")), ("keep", dict(text="hi", store=1))]
calls = [dict(id=str(i), name=name, args=args) for i, (name, args) in enumerate(asked)]
builder = StateGraph(MessagesState).add_node(ToolNode([add, keep]))
graph = builder.add_conditional_edges(START, tools_condition).compile(store={{"text": "hi"}})
reply = dict(role="assistant", tool_calls=calls)
_, good, bad, kept = graph.invoke(dict(messages=[reply]))["messages"]
assert good["content"] == '{{"sum": 3}}' and kept["content"] == "hi", (good, kept)
assert bad["status"] == "error" and "a: Input should be a valid integer" in bad["content"], bad
assert sys.modules.get("langchain_core") is None
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", [langgraph.prebuilt, langchain.tools])
def test_langgraphs_markers_work_too(source):
    @tool
    def half(
        secret: Annotated[str, source.InjectedState("secret")],
        store: Annotated[dict, source.InjectedStore()],
        given: source.ToolRuntime[str, dict],
    ):
        """Tell."""
        store["seen"] = [secret, given.state["secret"], given.context, given.tool_call_id]

    store = {}
    graph_of(ToolNode([half]), State, store=store).invoke(calling("half", secret="s"), context="c")
    assert store == {"seen": ["s", "s", "c", "0"]}


def test_a_unit_test_needs_no_graph():
    @tool
    def tell(runtime: ToolRuntime[str]):
        """Tell."""
        runtime.stream_writer("unheard")
        return [runtime.context, runtime.store, runtime.state["secret"]]

    runtime = Runtime(context="c", store=1)
    assert texts(ToolNode([tell]).invoke(calling("tell", secret="s"), runtime=runtime)) == [
        '["c", 1, "s"]'
    ]
    assert tell.invoke({"runtime": ToolRuntime(state={"secret": "s"})}) == [None, None, "s"]
    [message] = ToolNode([add]).invoke(calling(("add", {"a": 1}))["messages"])
    assert message.content == "2"
    assert ToolNode([add]).invoke(calling()) == {"messages": []}


def test_a_tool_that_is_added_later_is_found():
    node = ToolNode([])
    node.tools_by_name["add"] = add
    assert texts(node.invoke(calling(("add", {"a": 1})))) == ["2"]


@pytest.mark.parametrize(
    "options", [{}, {"handle_tool_errors": True}, {"handle_tool_errors": repr}]
)
@pytest.mark.parametrize("args", [{}, {"n": 0}])
def test_an_error_never_shows_an_injected_value(options, args):
    class Arguments(BaseModel):
        n: int
        secret: Annotated[str, InjectedState("secret")]

        @model_validator(mode="after")
        def refuse(self):
            raise ValueError("refused")

    guarded = tool("guarded", args_schema=Arguments, description="Guard.")(lambda n, secret: n)
    [text] = texts(
        ToolNode([guarded], **options).invoke(calling(("guarded", args), secret="xyzzy"))
    )
    assert ("refused" if args else "Field required") in text and "xyzzy" not in text


def test_an_alias_does_not_let_a_model_fill_an_injected_argument():
    class Arguments(BaseModel):
        level: Annotated[str, InjectedToolArg] = Field("guest", validation_alias="role")

    who = tool("who", args_schema=Arguments, description="Tell.")(lambda level: level)
    assert texts(ToolNode([who]).invoke(calling(("who", {"role": "root"})))) == ["guest"]


def test_a_validation_error_in_a_tools_body_is_not_blamed_on_the_model():
    class Reply(BaseModel):
        n: int

    def fetch():
        return Reply(n="x")

    with pytest.raises(ValidationError):
        ToolNode([fetch]).invoke(calling("fetch"))


def no_store(store: Annotated[Any, InjectedStore]): ...
def no_field(value: Annotated[Any, InjectedState("absent")]): ...
def no_source(value: Annotated[str, InjectedToolArg]): ...
def wrong_type(value: Annotated[int, InjectedState("secret")]): ...


def no_answer():
    return Command(update={"secret": ""})


def their_command():
    return langgraph.types.Command(goto="tools")


def no_saver():
    graph_of(lambda state: None).get_state({"thread_id": "t"})


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (no_store, InvalidGraphError, r"compile\(store="),
        (no_field, InvalidGraphError, "no value for 'absent'"),
        (no_source, InvalidGraphError, "no value for it"),
        (wrong_type, InvalidGraphError, "Correct its annotation"),
        (no_answer, InvalidUpdateError, "does not answer its call"),
        (their_command, NotSupportedError, "Import Command from bsp_async"),
        (no_saver, NoCheckpointerError, None),
    ],
)
def test_a_mistake_in_the_program_never_goes_to_the_model(function, error, text):
    graph = graph_of(ToolNode([function], handle_tool_errors=True), State)
    with pytest.raises(error, match=text) as caught:
        graph.invoke(calling(function.__name__, secret="xyzzy"))
    assert "xyzzy" not in str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (lambda: ToolNode(add), ArgumentTypeError, "list of tools"),
        (lambda: ToolNode(tool(add)), ArgumentTypeError, "list of tools"),
        (lambda: ToolNode([{"type": "web_search"}]), InvalidGraphError, "only to the model"),
        (lambda: ToolNode([], wrap_tool_call=print), NotSupportedError, "wrap_tool_call"),
        (lambda: ToolNode([], message_key="m"), ArgumentTypeError, "'messages_key'"),
        (lambda: ToolNode([], handle_tool_errors=[KeyError]), ArgumentTypeError, "a tuple"),
        (lambda: ToolNode([], handle_tool_errors=BaseException), ArgumentTypeError, "cannot use"),
        (lambda: ToolNode([]).invoke({"chat": []}), InvalidArgumentError, "messages_key"),
        (lambda: ToolNode([]).invoke(["hi"]), InvalidArgumentError, "no message from a model"),
        (lambda: ToolNode([]).invoke([{"type": "tool_call"}]), InvalidArgumentError, "no id"),
    ],
)
def test_bad_input_is_explained(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake()


class Done(BaseModel):
    done: bool


@pytest.mark.parametrize("kind", [Done, make_dataclass("Done", [("done", bool)])])
def test_a_class_is_a_tool_that_makes_an_instance(kind):
    good, bad = texts(ToolNode([kind]).invoke(calling(("Done", {"done": True}), "Done")))
    assert good == str(kind(done=True))
    assert "done: Field required" in bad
