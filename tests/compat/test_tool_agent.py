import pytest

from examples import tool_agent


@pytest.mark.parametrize(("answer", "outcome"), [(True, "17 refunded"), (False, "user declined")])
async def test_the_refund_waits_for_its_approval(answer, outcome, capsys):
    agent, requests = tool_agent.build_agent(tool_agent.ScriptedModel()), []
    await tool_agent.chat(agent, "Help", lambda request: requests.append(request) or answer)
    assert requests == [{"tool": "refund", "args": {"order": 17}}]
    assert outcome in capsys.readouterr().out.splitlines()[-1]
    history = agent.aget_state_history({"thread_id": "support"})
    assert ("run_tool", "run_tool") in [snapshot.next async for snapshot in history]
