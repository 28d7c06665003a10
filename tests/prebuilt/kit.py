from langchain_core.messages import AIMessage

from bsp_async import START, MessagesState, StateGraph

T = {"configurable": {"thread_id": "t"}}


def calling(*calls, **state):
    """A state whose last message makes these calls. Each is a name, or a name and arguments."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in calls]
    listed = [{"name": name, "args": args, "id": str(i)} for i, (name, args) in enumerate(pairs)]
    return {"messages": [AIMessage("", tool_calls=listed, id="reply")], **state}


def graph_of(node, schema=MessagesState, options=None, **compiling):
    builder = StateGraph(schema).add_node("tools", node, **options or {})
    return builder.add_edge(START, "tools").compile(**compiling)


def texts(result):
    return [message.content for message in result["messages"] if message.type == "tool"]


def add(a: int, b: int = 1) -> int:
    """Add."""
    return a + b


def broken():
    """Fail."""
    raise ValueError("broken")
