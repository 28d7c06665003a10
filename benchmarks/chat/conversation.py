"""A chat agent on either engine, with langchain-core's messages and each engine's own defaults.

In a turn the model node asks for a tool, the tool answers, and the model replies.
"""

import random
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from benchmarks.harness import DELTA, LANGGRAPH, OURS, langgraph_engine, our_engine

CONTENDERS = (OURS, LANGGRAPH, DELTA)
PER_TURN = 4  # messages

_WORDS = [f"word{n}" for n in range(1000)]
_TEXTS = [" ".join(random.Random(n).choices(_WORDS, k=30)) for n in range(64)]  # of 240 bytes


def question(n: int) -> HumanMessage:
    return HumanMessage(_TEXTS[n % 64], id=f"message-{n}")


def _from_model(n: int, content: str, **fields: Any) -> AIMessage:
    usage = {"input_tokens": 60 * n, "output_tokens": 60, "total_tokens": 60 * n + 60}
    about = {"model_name": "scripted", "finish_reason": "stop"}
    return AIMessage(
        content, id=f"message-{n}", response_metadata=about, usage_metadata=usage, **fields
    )


def reply_to(messages: Sequence[BaseMessage]) -> BaseMessage:
    """The next message of a turn."""
    n, last = len(messages), messages[-1]
    if last.type == "human":
        call = {"name": "search", "args": {"query": f"topic {n}"}, "id": f"call-{n}"}
        return _from_model(n, "", tool_calls=[call])
    if last.type == "tool":
        return _from_model(n, _TEXTS[n % 64])
    call_id = last.tool_calls[0]["id"]
    return ToolMessage(_TEXTS[n % 64], id=f"message-{n}", name="search", tool_call_id=call_id)


def history(length: int) -> list[BaseMessage]:
    """Whole turns, after a greeting if the length calls for one."""
    messages = [question(0), _from_model(1, "Hello.")] if length % PER_TURN else []
    while len(messages) < length:
        messages.append(question(len(messages)))
        for _ in range(PER_TURN - 1):
            messages.append(reply_to(messages))
    return messages


def state_of(contender: str) -> type:
    if contender == OURS:
        from bsp_async import MessagesState

        return MessagesState
    if contender == LANGGRAPH:
        from langgraph.graph import MessagesState

        return MessagesState
    from langgraph.channels import DeltaChannel
    from langgraph.graph.message import _messages_delta_reducer

    class DeltaState(TypedDict):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    return DeltaState


def engine_of(contender: str) -> Any:
    return our_engine() if contender == OURS else langgraph_engine()


def agent(contender: str, saver: Any) -> Any:
    engine = engine_of(contender)

    async def speak(state):
        return {"messages": [reply_to(state["messages"])]}

    async def route(state):
        return "tools" if state["messages"][-1].tool_calls else engine.END

    builder = engine.StateGraph(state_of(contender))
    builder.add_node("model", speak).add_node("tools", speak)
    builder.add_edge(engine.START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", route, ["tools", engine.END])
    return builder.compile(checkpointer=saver)
