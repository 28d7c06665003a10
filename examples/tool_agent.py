"""A tool-calling agent: parallel calls, an approval, streamed tokens and a lasting memory.

It needs langchain-core, and `build_agent` takes any LangChain chat model. To try a real one,
install `langchain` and the provider's package, and set CHAT_MODEL=provider:model.
"""

import asyncio
import json
import os
import re
import sys

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool

from bsp_async import START, Command, MessagesState, Runtime, StateGraph, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.prebuilt import ToolNode, ToolRuntime, tools_condition


@tool
async def order_status(order: int) -> str:
    """Look up where an order is."""
    await asyncio.sleep(0.1)
    return {17: "lost in transit", 18: "delivered"}[order]


@tool
async def refund(order: int) -> str:
    """Pay an order's price back to the customer."""
    # The other calls of this turn finish meanwhile, and are not repeated after the answer.
    if not interrupt({"tool": "refund", "args": {"order": order}}):
        return "The user declined."
    return f"order {order} refunded"


@tool
def remember(fact: str, runtime: ToolRuntime) -> str:
    """Keep a fact about the customer for later conversations."""
    runtime.store.setdefault(runtime.context["customer"], []).append(fact)
    return "noted"


def build_agent(model: BaseChatModel):
    tools = [order_status, refund, remember]
    with_tools = model.bind_tools(tools)

    async def think(state: MessagesState, runtime: Runtime) -> dict:
        facts = runtime.store.get(runtime.context["customer"], ["nothing yet"])
        prompt = ("system", f"You know this about the customer: {', '.join(facts)}")
        return {"messages": [await with_tools.ainvoke([prompt, *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(think).add_node(ToolNode(tools))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    # A saver keeps each thread apart. A store is any object, and all threads share it.
    return builder.add_edge("tools", "think").compile(InMemorySaver(), store={})


async def chat(agent, thread: str, text: str, approve) -> None:
    config, context = {"configurable": {"thread_id": thread}}, {"customer": "ada"}
    given = {"messages": [("user", text)]}
    while given is not None:
        async for message, _ in agent.astream(
            given, config, context=context, stream_mode="messages"
        ):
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
    """Stands in for a real model, for this example's two requests."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        known = messages[0].text.replace("You know this about the customer:", "I remember:")
        checks = [("order_status", {"order": 17}), ("order_status", {"order": 18})]
        amends = [("refund", {"order": 17}), ("remember", {"fact": "order 17 was lost"})]
        text, calls = [
            ("I will check both orders.", checks) if "17" in messages[1].text else (known, []),
            ("Order 17 is lost, so I will refund it.", amends),
            (f"Order 18 arrived. As for the refund: {messages[-2].text}", []),
        ][sum(isinstance(message, AIMessage) for message in messages)]
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for index, (name, args) in enumerate(calls):
            call = {"name": name, "args": json.dumps(args), "id": f"{name}-{index}", "index": index}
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
    agent = build_agent(model)
    await chat(agent, "monday", "Where are orders 17 and 18? Refund any that is lost.", approve)
    await chat(agent, "friday", "What do you remember about me?", approve)


if __name__ == "__main__":
    asyncio.run(main())
