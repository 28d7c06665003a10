"""Which sync routers of a switched graph are sent to a thread."""

import threading
import time

import pytest
from langgraph.graph import END, START, StateGraph

from tests.switch.kit import Log, scripted

pytestmark = pytest.mark.usefixtures("switch")


async def test_a_users_router_never_runs_on_the_loop():
    threads = []

    def choose(state):
        threads.append(threading.current_thread())
        return END

    await StateGraph(Log).add_conditional_edges(START, choose).compile().ainvoke({"x": 1})
    assert threads and threading.current_thread() not in threads


async def test_an_agents_router_stays_on_the_loop_after_the_machine_has_stalled(monkeypatch):
    factory = pytest.importorskip("langchain.agents.factory")
    threads, look = [], factory._fetch_last_ai_and_tool_messages

    def stalled(messages):
        threads.append(threading.current_thread())
        time.sleep(0.01)
        return look(messages)

    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    monkeypatch.setattr(factory, "_fetch_last_ai_and_tool_messages", stalled)
    agent = factory.create_agent(scripted("One.", "Two."), [add])
    for _ in range(2):
        await agent.ainvoke({"messages": [("user", "Hi.")]})
    assert len(threads) >= 2 and set(threads) == {threading.current_thread()}
