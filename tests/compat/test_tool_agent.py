import pytest

from examples import tool_agent


@pytest.mark.parametrize(("answer", "outcome"), [(True, "17 refunded"), (False, "user declined")])
async def test_the_refund_waits_for_its_approval_and_is_remembered(answer, outcome, capsys):
    agent, requests = tool_agent.build_agent(tool_agent.ScriptedModel()), []

    def approve(request):
        requests.append(request)
        return answer

    await tool_agent.chat(agent, "first", "Where are 17 and 18?", approve)
    assert requests == [{"tool": "refund", "args": {"order": 17}}]
    assert outcome in capsys.readouterr().out.splitlines()[-1]
    await tool_agent.chat(agent, "second", "Who am I?", approve)
    assert capsys.readouterr().out == "I remember: order 17 was lost\n"  # noted once, not twice
