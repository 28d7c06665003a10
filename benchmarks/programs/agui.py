"""The events that ag-ui-langgraph sends to a browser."""

from ag_ui.core import RunAgentInput
from ag_ui_langgraph import LangGraphAgent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import adispatch_custom_event
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from benchmarks.programs.kit import edit, look, main, model, pay, paying, scenario, weather

WAYS = ["astream", "astream_events"]  # it streams in its own way, so these only choose the saver


class Browser:
    """It keeps the last snapshot of the messages, and sends that back with each request."""

    def __init__(self, s, graph):
        self.s, self.graph, self.messages = s, graph, []

    async def say(self, text):
        self.messages.append({"id": f"user-{len(self.messages)}", "role": "user", "content": text})
        await self.send()

    async def send(self, **forwarded):
        request = {"thread_id": "t", "run_id": "r", "state": {}, "tools": [], "context": []}
        request = RunAgentInput(**request, messages=self.messages, forwarded_props=forwarded)
        agent = LangGraphAgent(name="agent", graph=self.graph, emit_raw_events=False)
        async for event in agent.run(request):
            shown = event.model_dump(mode="json", exclude_none=True, exclude={"raw_event"})
            assert shown["type"] != "RUN_ERROR", shown
            self.s.show("event", shown)
            self.messages = shown.get("messages", self.messages)
        await self.s.show_thread(self.graph)


@scenario(ways=WAYS)
async def an_interrupt_a_reload_and_a_resume(s):
    chat, review = (
        model([look()], [paying(5)], "It is paid."),
        HumanInTheLoopMiddleware({"pay": True}),
    )
    browser = Browser(
        s, create_agent(chat, [weather, pay], middleware=[review], checkpointer=s.saver)
    )
    await browser.say("Pay.")
    await browser.send()
    await browser.send(command={"resume": {"decisions": [edit(4)]}})


@scenario(ways=WAYS)
async def a_regenerate_and_an_edit(s):
    chat = model("Hello.", [look()], "It is sunny.", "Fine weather.", "Good day.", "Welcome.")
    browser = Browser(s, create_agent(chat, [weather], checkpointer=s.saver))
    await browser.say("Hi.")
    await browser.say("Weather?")
    del browser.messages[3:]
    await browser.send()
    browser.messages = [{**browser.messages[0], "content": "Good day."}]
    await browser.send()
    await browser.say("Thanks.")
    await s.history(browser.graph)


@scenario(ways=WAYS)
async def shared_state_and_a_subgraph(s):
    class State(MessagesState):
        city: str

    async def choose(state):
        await adispatch_custom_event("manually_emit_state", {"city": "unknown"})
        return {"city": interrupt("Which city?")}

    scout = create_agent(model([look("Rome")], "It is sunny."), [weather])
    builder = StateGraph(State).add_sequence([choose, ("scout", scout)]).add_edge(START, "choose")
    browser = Browser(s, builder.compile(s.saver))
    await browser.say("Weather?")
    await browser.send(command={"resume": "Rome"})


if __name__ == "__main__":
    main()
