"""langgraph-supervisor."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph_supervisor import create_handoff_tool, create_supervisor
from langgraph_supervisor.handoff import create_forward_message_tool

from benchmarks.programs.kit import (
    decide,
    edit,
    effects,
    look,
    main,
    model,
    pay,
    paying,
    scenario,
    weather,
)


def to(name):
    return f"transfer_to_{name}", {}


def scout():
    return create_agent(model([look()], "It is sunny.", label="scout"), [weather], name="scout")


def clerk(*middleware):
    chat = model([paying(5)], "It is paid.", label="clerk")
    return create_agent(chat, [pay], middleware=middleware, name="clerk")


def team(s, agents, *replies, **options):
    return create_supervisor(agents, model=model(*replies), **options).compile(checkpointer=s.saver)


async def two_turns(s, **options):
    graph = team(s, [scout(), clerk()], [to("scout")], "Sunny.", [to("clerk")], "Paid.", **options)
    await s.run(graph, "Weather?")
    await s.run(graph, "Pay.")
    await s.history(graph)


@scenario
async def last_message(s):
    await two_turns(s, output_mode="last_message")


# On LangGraph, the library's later edits of a result leak into the chunks and events that hold it.
@scenario(ways=["invoke", "stream", "ainvoke", "astream"])
async def full_history(s):
    s.modes.remove("values")
    await two_turns(s, output_mode="full_history")


@scenario
async def without_handoff_messages(s):
    await two_turns(s, add_handoff_messages=False, include_agent_name="inline")


@scenario(parallel=True)
async def parallel_handoffs(s):
    """Its tools join their handoffs only if one task runs them all, as in version 1."""
    tools = [create_handoff_tool(agent_name=name) for name in ("scout", "clerk")]
    chief = create_react_agent(model([to("scout"), to("clerk")], "Both done."), tools, version="v1")
    builder = StateGraph(MessagesState).add_node("chief", chief).add_edge(START, "chief")
    for agent in (scout(), clerk()):
        builder.add_node(agent).add_edge(agent.name, "chief")
    await s.run(builder.compile(s.saver), "Both.")


@scenario(ways=["invoke", "ainvoke"])
async def parallel_handoffs_in_separate_tasks(s):
    """`create_supervisor` follows only one of them, by chance. So the agents are alike."""
    chat = model("Done.", label="twin")
    twins = [create_agent(chat, name=name) for name in ("a", "b")]
    graph = team(s, twins, [to("a"), to("b")], "One did it.", parallel_tool_calls=True)
    result = await s.call(graph, "invoke", {"messages": ["Both."]}, {"thread_id": "t"})
    s.show("said", *(message.text for message in result["messages"]))
    effects.clear()


@scenario
async def a_forwarded_message(s):
    forward = [("forward_message", {"from_agent": "scout"})]
    graph = team(s, [scout()], [to("scout")], forward, tools=[create_forward_message_tool()])
    await s.run(graph, "Weather?")


@scenario
async def a_pause_two_teams_down(s):
    careful = clerk(HumanInTheLoopMiddleware({"pay": True}))
    manager = model([to("clerk")], "We paid.", label="manager")
    office = create_supervisor([careful], model=manager, supervisor_name="manager")
    graph = team(s, [office.compile(name="office")], [to("office")], "Paid.")
    await s.run(graph, "Pay.")
    await s.run(graph, decide(edit(4)))


if __name__ == "__main__":
    main()
