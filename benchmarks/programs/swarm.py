"""langgraph-swarm, which must remember the active agent from turn to turn."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph_swarm import create_handoff_tool, create_swarm

from benchmarks.programs.kit import (
    APPROVE,
    decide,
    look,
    main,
    model,
    pay,
    paying,
    scenario,
    weather,
)

TO_CLERK, TO_SCOUT = [("transfer_to_clerk", {})], [("transfer_to_scout", {})]


def swarm(s, scout, clerk, *middleware):
    def agent(name, replies, tool, other):
        tools = [tool, create_handoff_tool(agent_name=other)]
        return create_agent(model(*replies, label=name), tools, middleware=middleware, name=name)

    agents = [agent("scout", scout, weather, "clerk"), agent("clerk", clerk, pay, "scout")]
    return create_swarm(agents, default_active_agent="scout").compile(checkpointer=s.saver)


@scenario
async def several_turns(s):
    graph = swarm(
        s, [[look()], TO_CLERK, "Still sunny."], ["How much?", [paying(5)], "Ok.", TO_SCOUT]
    )
    for text in ("Look, then pay.", "Five.", "Weather?"):
        await s.run(graph, text)
    await s.history(graph)


# Only under `astream_events`, LangGraph lets the middleware's private field out of the subgraph.
@scenario(ways=["invoke", "stream", "ainvoke", "astream"])
async def pauses_before_and_after_a_handoff(s):
    review = HumanInTheLoopMiddleware({"pay": True, "transfer_to_clerk": True})
    graph = swarm(s, [TO_CLERK], [[paying(5)], "Paid.", "Welcome."], review)
    for given in ("Pay.", decide(APPROVE), decide(APPROVE), "Thanks."):
        await s.run(graph, given)


@scenario
async def the_active_agent_is_set_by_hand(s):
    graph = swarm(s, ["Scout here."], ["Clerk here."])
    state = await s.run(graph, "Who?")
    await s.call(graph, "update_state", state.config, {"active_agent": "clerk"})
    await s.run(graph, "And now?")


if __name__ == "__main__":
    main()
