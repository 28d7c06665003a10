"""`create_react_agent`, the older agent that langgraph-prebuilt ships."""

from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.prebuilt import InjectedState, ToolRuntime, create_react_agent
from langgraph.prebuilt.chat_agent_executor import AgentState
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from benchmarks.programs.kit import effects, look, main, model, pay, paying, scenario, weather


class Report(BaseModel):
    city: str


@tool
def ask(question: str) -> str:
    """Ask the user."""
    effects[f"ask {question}"] += 1
    return interrupt(question)


@scenario(parallel=True)
async def parallel_calls(s):
    for version in ("v1", "v2"):
        chat = model([look(), paying(5), ("pay", {}), ("unknown", {})], "Partly done.")
        graph = create_react_agent(chat, [weather, pay], checkpointer=s.saver, version=version)
        await s.run(graph, "Go.", thread=version)


@scenario
async def without_a_saver(s):
    await s.run(create_react_agent(model([look()], "It is sunny."), [weather]), "Weather?")


@scenario
async def hooks_and_structured_output(s):
    graph = create_react_agent(
        model([look()], "Sunny.", [("Report", {"city": "Oslo"})]),
        [weather],
        prompt="Be brief.",
        pre_model_hook=lambda state: {"llm_input_messages": state["messages"][-2:]},
        post_model_hook=lambda state: effects.update(["checked"]),
        response_format=Report,
        checkpointer=s.saver,
    )
    await s.run(graph, "Weather?")


@scenario
async def state_and_store_in_a_tool(s):
    class State(AgentState):
        count: int

    @tool
    def tally(count: Annotated[int, InjectedState("count")], runtime: ToolRuntime) -> Command:
        """Count one more."""
        runtime.store.put(("counts",), str(count), {"messages": len(runtime.state["messages"])})
        answer = ToolMessage("Counted.", tool_call_id=runtime.tool_call_id)
        return Command(update={"count": count + 1, "messages": [answer]})

    chat = model([("tally", {})], [("tally", {})], "Two.")
    graph = create_react_agent(
        chat, [tally], state_schema=State, checkpointer=s.saver, store=s.store
    )
    await s.run(graph, {"messages": [("user", "Count.")], "count": 0})
    s.show("stored", *(item.value for item in s.store.search(("counts",))))


@scenario(parallel=True)
async def a_tool_that_asks(s):
    chat = model([("ask", {"question": "Where?"}), paying(5)], "Noted.")
    graph = create_react_agent(chat, [ask, pay], checkpointer=s.saver)
    await s.run(graph, "Go.")
    await s.run(graph, Command(resume="Oslo"))


@scenario
async def an_edit_at_a_breakpoint(s):
    chat = model([paying(500)], "Paid.")
    graph = create_react_agent(chat, [pay], checkpointer=s.saver, interrupt_before=["tools"])
    state = await s.run(graph, "Pay.")
    request = state.values["messages"][-1]
    request.tool_calls[0]["args"]["amount"] = 5
    await s.call(graph, "update_state", state.config, {"messages": [request]})
    await s.run(graph, None)
    await s.history(graph)


@scenario
async def out_of_steps(s):
    graph = create_react_agent(model(*[[look()]] * 3), [weather], checkpointer=s.saver)
    await s.run(graph, "Loop.", at={"configurable": {"thread_id": "t"}, "recursion_limit": 6})


if __name__ == "__main__":
    main()
