"""A LangChain agent that asks before it refunds an order. It was written for LangGraph alone.

A scripted model plays it. To try a real one, install the provider's package and set
CHAT_MODEL=provider:model.
"""

import json
import os
import re
import sqlite3
import time

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver


@tool
def order_status(order: int) -> str:
    """Look up where an order is."""
    print(f"Looking up order {order}", flush=True)
    return f"Order {order} is lost in transit."


@tool
def refund(order: int) -> str:
    """Pay an order's price back to the customer."""
    # A call that a crash cuts off runs again, so a real one would send an idempotency key.
    print(f"Refunding order {order}", flush=True)
    time.sleep(float(os.environ.get("REFUND_SECONDS", "10")))
    return f"Order {order} is refunded."


class ScriptedModel(BaseChatModel):
    """Looks up the order that the user names, refunds it, and says what came of that."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        request = next(message for message in reversed(messages) if message.type == "human")
        order, last = re.search(r"\d+", request.text), messages[-1]
        if order is None:
            text, name = "Which order is it?", None
        elif last is request:
            text, name = "I will look it up.", "order_status"
        elif last.name == "order_status":
            text, name = "It is lost, so I will refund it.", "refund"
        else:
            text, name = last.text, None
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if name:
            arguments = json.dumps({"order": int(order[0])})
            call = {"name": name, "args": arguments, "id": f"call-{len(messages)}", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


agent = create_agent(
    os.environ.get("CHAT_MODEL") or ScriptedModel(),
    tools=[order_status, refund],
    middleware=[HumanInTheLoopMiddleware(interrupt_on={"refund": True})],
    checkpointer=SqliteSaver(sqlite3.connect("agent.db", check_same_thread=False)),
    name="support",
)
