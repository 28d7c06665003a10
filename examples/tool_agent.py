"""A tool-calling agent: parallel tool calls, an approval before a risky one, streamed tokens.

It needs langchain-core, and `build_agent` takes any LangChain chat model. To try a real one,
install `langchain` and the provider's package, and set CHAT_MODEL=provider:model.
"""

import asyncio
import json
import os
import re
import sys
from typing import Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, ToolCall, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool

from bsp_async import END, START, Command, MessagesState, Send, StateGraph, interrupt
from bsp_async.checkpoint import InMemorySaver


@tool
async def order_status(order: int) -> str:
    """Look up where an order is."""
    await asyncio.sleep(0.1)
    return {17: "lost in transit", 18: "delivered"}[order]


@tool
async def refund(order: int) -> str:
    """Pay an order's price back to the customer."""
    return f"order {order} refunded"


TOOLS = {item.name: item for item in (order_status, refund)}
RISKY = {"refund"}


async def run_tool(call: ToolCall) -> dict:
    """One task for each call, so a call that waits for approval makes no other run twice."""
    if call["name"] in RISKY and not interrupt({"tool": call["name"], "args": call["args"]}):
        return {"messages": [ToolMessage("The user declined.", tool_call_id=call["id"])]}
    try:
        return {"messages": [await TOOLS[call["name"]].ainvoke(call)]}
    except Exception as error:  # the model can often mend its own call
        return {"messages": [ToolMessage(repr(error), tool_call_id=call["id"], status="error")]}


def build_agent(model: BaseChatModel):
    with_tools = model.bind_tools(list(TOOLS.values()))

    async def think(state: MessagesState) -> Command[Literal["run_tool", "__end__"]]:
        reply = await with_tools.ainvoke(state["messages"])
        calls = [Send("run_tool", call) for call in reply.tool_calls]
        return Command(update={"messages": [reply]}, goto=calls or END)

    builder = StateGraph(MessagesState).add_node(think).add_node(run_tool)
    builder.add_edge(START, "think").add_edge("run_tool", "think")
    return builder.compile(InMemorySaver())


async def chat(agent, text: str, approve) -> None:
    config = {"configurable": {"thread_id": "support"}}
    given = {"messages": [("user", text)]}
    while given is not None:
        async for message, _ in agent.astream(given, config, stream_mode="messages"):
            if isinstance(message, AIMessage):
                print(message.text, end="", flush=True)
            else:
                print(f"\n[tool] {message.text}", flush=True)
        questions = (await agent.aget_state(config)).interrupts
        given = Command(resume={q.id: approve(q.value) for q in questions}) if questions else None
    print()


def ask_user(request: dict) -> bool:
    try:
        return input(f"\nAllow {request['tool']}({request['args']})? [y/N] ").lower() == "y"
    except EOFError:
        return False


def approve_for_the_script(request: dict) -> bool:
    print(f"\nAllow {request['tool']}({request['args']})? No terminal, so the script says yes.")
    return True


class ScriptedModel(BaseChatModel):
    """Stands in for a real model, for this example's one request."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls = [
            ("I will check both orders.", [("order_status", 17), ("order_status", 18)]),
            ("Order 17 is lost, so I will refund it.", [("refund", 17)]),
            (f"Order 18 arrived. As for the refund: {messages[-1].text}", []),
        ][sum(isinstance(message, AIMessage) for message in messages)]
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for index, (name, order) in enumerate(calls):
            args = json.dumps({"order": order})
            call = {"name": name, "args": args, "id": f"{name}-{order}", "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


async def main() -> None:
    approve = ask_user
    if name := os.environ.get("CHAT_MODEL"):
        from langchain.chat_models import init_chat_model

        model = init_chat_model(name)
    else:
        print("CHAT_MODEL is not set, so a scripted model plays the agent.")
        model = ScriptedModel()
        approve = ask_user if sys.stdin.isatty() else approve_for_the_script
    await chat(build_agent(model), "Where are orders 17 and 18? Refund any that is lost.", approve)


if __name__ == "__main__":
    asyncio.run(main())
