"""`HumanInTheLoopMiddleware`: approve, edit, reject and respond, for one call and for several."""

from langchain.agents import create_agent
from langchain.agents import middleware as m
from langgraph.types import Command

from benchmarks.programs.kit import (
    APPROVE,
    REJECT,
    decide,
    edit,
    look,
    main,
    model,
    pay,
    paying,
    scenario,
    weather,
)


def agent(s, chat, *others, mode="batched"):
    review = m.HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
    return create_agent(chat, [weather, pay], middleware=[review, *others], checkpointer=s.saver)


async def one_call(s, decision):
    graph = agent(s, model([paying(5)], "That is settled."))
    await s.run(graph, "Pay.")
    await s.run(graph, decide(decision))
    await s.history(graph)


@scenario
async def approve(s):
    await one_call(s, APPROVE)


@scenario
async def edited(s):
    await one_call(s, edit(3))


@scenario
async def reject(s):
    await one_call(s, REJECT)


@scenario
async def respond(s):
    await one_call(s, {"type": "respond", "message": "I paid it myself."})


@scenario(parallel=True)
async def several_calls(s):
    graph = agent(s, model([paying(1), look(), paying(2), paying(3)], [paying(4)], "Settled."))
    await s.run(graph, "Pay.")
    await s.run(graph, decide(APPROVE, edit(20), REJECT))
    await s.run(graph, decide(APPROVE))


@scenario(parallel=True)
async def a_question_for_each_call(s):
    graph = agent(s, model([paying(1), look(), paying(2), paying(3)], "Settled."), mode="per_call")
    state = await s.run(graph, "Pay.")
    answers = zip(state.interrupts, (APPROVE, edit(20), REJECT), strict=True)
    await s.run(graph, Command(resume={asked.id: answer for asked, answer in answers}))


@scenario
async def another_answer_in_a_fork(s):
    graph = agent(s, model([paying(5)], "Paid.", "Not paid."))
    paused = await s.run(graph, "Pay.")
    await s.run(graph, decide(APPROVE))
    await s.run(graph, None, at=paused.config)
    await s.run(graph, decide(REJECT))


@scenario
async def with_limits_and_a_shell(s):
    """Both keep fields that are not saved, and so are gone after the pause."""
    chat = model(
        [("shell", {"command": "echo a"})], [paying(5)], [("shell", {"command": "echo b"})]
    )
    limit = m.ModelCallLimitMiddleware(run_limit=2, thread_limit=3)
    graph = agent(s, chat, limit, m.ShellToolMiddleware(s.folder))
    await s.run(graph, "Pay.")
    await s.run(graph, decide(APPROVE))


if __name__ == "__main__":
    main()
