"""A node that still uses LangGraph's engine fails wherever work would be lost or repeated."""

from contextlib import nullcontext
from typing import Annotated, Any

import langgraph.func
import langgraph.prebuilt
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore

from benchmarks.differential.engines import OURS, THEIRS
from bsp_async import NotSupportedError, RetryPolicy
from bsp_async.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from tests.compat.kit import T, asks, questions, saved, single, wired
from tests.compat.test_runnables import Recorder
from tests.switch.kit import switched_on

SWITCH = r".*python -m bsp_async\.compat app\.py"
LOST = f"Node 'a' called the LangGraph graph .* which paused{SWITCH}"
HI = {"messages": [("user", "hi")]}
OWN = {"configurable": {"thread_id": "own"}}


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def agent(pay=lambda: "paid", **options):
    @tool("pay")
    def pay_tool() -> str:
        """Pays."""
        return pay()

    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    return create_agent(Model(messages=iter([call, "done"])), [pay_tool], **options)


def calling(graph, how, given=HI):
    """A node that calls the graph and goes on."""

    async def node(state, config):
        if how == "ainvoke":
            await graph.ainvoke(given, config)
        else:
            [chunk async for chunk in graph.astream(given)]

    return {
        "invoke": lambda state: graph.invoke(given) and None,
        "stream": lambda state, config: list(graph.stream(given, config)) and None,
        "runnable": lambda state, config: RunnableLambda(graph.invoke).invoke(given, config) and {},
    }.get(how, node)


WAYS = pytest.mark.parametrize("how", ["invoke", "stream", "ainvoke", "astream", "runnable"])


@WAYS
@pytest.mark.parametrize("has_saver", [False, True])
def test_an_approval_does_not_vanish(how, has_saver):
    approving = agent(
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
        checkpointer=THEIRS.InMemorySaver() if has_saver else None,
    )
    graph = saved(OURS, "S>a", a=calling(approving, how))
    with pytest.raises(NotSupportedError, match=LOST):
        graph.invoke({}, T)
    assert graph.get_state(T).status == "failed"


@WAYS
@pytest.mark.parametrize("options", [{"stream_mode": "messages"}, {"callbacks": [Recorder()]}])
def test_nor_does_a_breakpoint_whoever_is_listening(how, options):
    inner = wired(THEIRS, "S>c").compile(interrupt_before=["c"])
    graph = single(OURS, calling(inner, how, {"x": 1}))
    with pytest.raises(NotSupportedError, match=LOST):
        graph.invoke(
            {}, {"callbacks": options.get("callbacks")}, stream_mode=options.get("stream_mode")
        )


def test_a_thread_id_keeps_nothing_without_a_checkpointer():
    inner = single(THEIRS, asks(THEIRS))
    with pytest.raises(NotSupportedError, match=LOST):
        single(OURS, lambda state: inner.invoke({}, OWN)["log"][0]).invoke({})


@WAYS
def test_our_interrupt_does_not_pass_through_an_agent(how):
    graph = saved(OURS, "S>a", a=calling(agent(lambda: OURS.interrupt("?")), how))
    with pytest.raises(NotSupportedError, match=f"would repeat the tools{SWITCH}"):
        graph.invoke({}, T)
    assert graph.get_state(T).interrupts == ()


@pytest.mark.parametrize("name", ["interrupt", "get_stream_writer", "get_store", "get_runtime"])
def test_langgraphs_functions_name_ours(name):
    arguments = ["?"] if name == "interrupt" else []
    graph = saved(OURS, "S>a", a=lambda state: getattr(THEIRS, name)(*arguments))
    with pytest.raises(NotSupportedError, match=f"Import {name} from bsp_async{SWITCH}"):
        graph.invoke({}, T)


@pytest.mark.parametrize(
    "misuse",
    [asks(THEIRS), single(THEIRS, asks(THEIRS)).invoke, single(THEIRS, asks(OURS)).invoke],
)
def test_no_retry_or_handler_hides_the_error(misuse):
    calls = []
    options = {
        "retry_policy": RetryPolicy(initial_interval=0.001, retry_on=Exception),
        "error_handler": lambda state: {"x": 1},
    }
    graph = saved(OURS, "S>a", a=(lambda state: calls.append(1) or misuse(state), options))
    with pytest.raises(NotSupportedError, match=SWITCH):
        graph.invoke({}, T)
    assert calls == [1]


def misuses():
    paused = single(THEIRS, asks(THEIRS))
    return {
        "their interrupt": lambda: THEIRS.interrupt("?"),
        "their interrupt, in a rebuilt config": lambda: (
            RunnableLambda(THEIRS.interrupt).with_config(configurable={"k": 1}).invoke("?")
        ),
        "their pause": lambda: paused.invoke({}),
        "their pause, with other callbacks": lambda: paused.invoke({}, {"callbacks": [Recorder()]}),
        "their pause, in a batch": lambda: paused.batch([{}, {}]),
        "their entrypoint": lambda: langgraph.func.entrypoint()(asks(THEIRS)).invoke({}),
        "their task": lambda: langgraph.func.task(asks(THEIRS))({}).result(),
        "their task, in a rebuilt config": lambda: (
            RunnableLambda(lambda x: langgraph.func.task(asks(THEIRS))(x))
            .with_config(configurable={"k": 1})
            .invoke({})
        ),
        "our pause": lambda: single(THEIRS, asks(OURS)).invoke({}),
        "our subgraph's pause": lambda: single(
            THEIRS, lambda state: single(OURS, asks(OURS)).invoke({})
        ).invoke({}),
        "our task's pause": lambda: single(
            THEIRS, lambda state: OURS.task(asks(OURS))(state).result()
        ).invoke({}),
    }


@pytest.mark.parametrize("name", misuses())
@pytest.mark.parametrize("place", ["tool", "task", "router"])
def test_tools_tasks_and_routers_are_held_to_the_same(name, place):
    misuse = misuses()[name]

    def pay() -> str:
        """Pays."""
        return str(misuse())

    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    nodes = {
        "tool": ToolNode([pay], handle_tool_errors="rebuilt" not in name),
        "task": lambda state: OURS.task(pay)().result() and None,
        "router": lambda state: None,
    }
    builder = wired(OURS, "S>a", OURS.MessagesState, a=nodes[place])
    if place == "router":
        builder.add_conditional_edges("a", lambda state: pay() and OURS.END)
    with pytest.raises(NotSupportedError, match=SWITCH):
        builder.compile(OURS.InMemorySaver()).invoke({"messages": [call]}, T)


def test_a_library_may_look_for_langgraphs_writer_and_do_without():
    def node(state):
        try:
            THEIRS.get_stream_writer()
        except KeyError:
            return {"x": 1}

    assert single(OURS, node).invoke({})["x"] == 1


def test_a_failure_inside_their_graph_stays_as_it_is():
    inner = single(THEIRS, lambda state: state["absent"])
    with pytest.raises(KeyError) as raised:
        single(OURS, calling(inner, "invoke", {"x": 1})).invoke({})
    assert type(raised.value) is KeyError


@WAYS
def test_an_agent_that_never_pauses_works(how):
    paid = []
    graph = saved(OURS, "S>a a>b", a=calling(agent(lambda: paid.append(1)), how), b=asks(OURS))
    assert (questions(graph.invoke({}, T)), paid) == (["?"], [1])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("keeps_config", [False, True])
def test_a_pause_on_a_thread_of_its_own_is_the_nodes_to_deal_with(is_async, keeps_config):
    inner = saved(THEIRS, "S>q", q=asks(THEIRS))

    def own(config):
        return {**config, **OWN} if keeps_config else OWN

    async def awaits(state, config):
        return {"log": questions(await inner.ainvoke({}, own(config)))}

    def blocks(state, config):
        return {"log": questions(inner.invoke({}, own(config)))}

    assert saved(OURS, "S>a", a=awaits if is_async else blocks).invoke({}, T) == {"log": ["?"]}
    assert inner.invoke(THEIRS.Command(resume=1), OWN) == {"log": [1]}


def test_a_node_may_put_the_question_itself_and_resume_the_graph():
    inner = saved(THEIRS, "S>s", s=single(THEIRS, asks(THEIRS)))

    def node(state, config):
        answer = OURS.interrupt(questions(inner.invoke({}, config)))
        return inner.invoke(THEIRS.Command(resume=answer), config)

    graph = saved(OURS, "S>a", a=node)
    assert questions(graph.invoke({}, T)) == [["?"]]
    assert graph.invoke(OURS.Command(resume=1), T) == {"log": [1]}


EITHER = pytest.mark.parametrize("switch", [nullcontext, switched_on])
PAY = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])


@EITHER
def test_their_agent_fills_our_markers(switch):
    @tool
    def pay(
        run: ToolRuntime[dict],
        store: Annotated[Any, InjectedStore],
        state: Annotated[dict, InjectedState],
        messages: Annotated[list, InjectedState("messages")] = (),
    ):
        """Pays."""
        assert run.store is store is kept
        return f"{run.tool_call_id} {run.context} {len(state['messages'])} {len(messages)}"

    with switch():
        kept = InMemoryStore()
        inner = create_agent(Model(messages=iter([PAY, "done"])), [pay], store=kept)

        def node(state, runtime):
            return {"x": inner.invoke(HI, context=runtime.context)["messages"][2].content}

        assert single(OURS, node).invoke({}, context="ada")["x"] == "1 ada 2 2"


def test_our_functions_work_inside_their_agent():
    def pay():
        OURS.get_stream_writer()((OURS.get_store(), OURS.get_runtime().context))

    graph = single(OURS, calling(agent(pay), "invoke")).copy({"store": "kept"})
    assert list(graph.stream({}, context="ada", stream_mode="custom")) == [("kept", "ada")]


@EITHER
@pytest.mark.parametrize("result", [OURS.Command(goto="b"), [OURS.Command(goto="b")]])
def test_our_command_never_becomes_a_tool_messages_text(switch, result):
    @tool
    def pay():
        """Pays."""
        return result

    with switch():
        forgiving = langgraph.prebuilt.ToolNode([pay], handle_tool_errors=True)
        inner = wired(THEIRS, "S>a", THEIRS.MessagesState, a=forgiving).compile()
        for call in (
            lambda: agent(lambda: result).invoke(HI),
            lambda: pay.invoke(PAY.tool_calls[0]),
            lambda: single(OURS, calling(inner, "invoke", {"messages": [PAY]})).invoke({}),
        ):
            with pytest.raises(NotSupportedError, match="import Command from langgraph"):
                call()
    assert "Command(graph=None, update=None, resume=<not given>, goto='b')" in repr(result)


def test_their_handoff_needs_the_switch():
    def run():
        handing = agent(lambda: THEIRS.Command(graph=THEIRS.Command.PARENT, goto="b"))
        builder = wired(OURS, "S>a", a=calling(handing, "invoke"), b=lambda state: {"x": 1})
        return builder.compile().invoke({})

    with pytest.raises(NotSupportedError, match=f"cannot leave LangGraph's engine{SWITCH}"):
        run()
    with switched_on():
        assert run()["x"] == 1


def test_our_graph_with_a_saver_is_no_node_of_theirs():
    inner = saved(OURS, "S>a", a=lambda state: {"x": 1})
    with pytest.raises(NotSupportedError, match="given the config of a LangGraph node"):
        saved(THEIRS, "S>a", a=inner).invoke({}, T)
    assert saved(THEIRS, "S>a", a=lambda state: inner.invoke({}, OWN)).invoke({}, T)["x"] == 1
