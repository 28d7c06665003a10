import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from benchmarks.differential.engines import OURS
from bsp_async import MessagesState
from bsp_async.checkpoint import InMemorySaver, PostgresSaver, SqliteSaver
from bsp_async.checkpoint._codec import classes
from tests.compat.kit import END, T, wired
from tests.compat.test_messages import Dicts

CONVERSATION = [
    SystemMessage("rules", name="ops"),
    HumanMessage([{"type": "text", "text": "nul \0"}, {"type": "image", "base64": "AA=="}]),
    AIMessage(
        "",
        tool_calls=[{"name": "f", "args": {"pair": (1, 2)}, "id": "c"}],
        usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
    ),
    ToolMessage("no", tool_call_id="c", status="error", artifact={"raw": b"\xff"}),
]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def saver(request, tmp_path):
    if request.param == "postgres":
        made = PostgresSaver(request.getfixturevalue("postgres_dsn"))
    else:
        made = SqliteSaver(tmp_path / "db") if request.param == "sqlite" else InMemorySaver()
    async with made:
        yield made


@pytest.mark.parametrize(
    ("schema", "given"),
    [(MessagesState, CONVERSATION), (Dicts, [{"role": "user", "content": "hi", "own": (1,)}])],
)
async def test_messages_come_back_from_every_saver_as_they_were(saver, schema, given):
    graph = wired(OURS, "S>a", schema, a=lambda state: {"messages": given}).compile(saver)
    result = await graph.ainvoke({"messages": "first"}, T)
    assert len(result["messages"]) == 1 + len(given)
    assert (await graph.aget_state(T)).values == result


def chatter(node, turns, saver):
    builder = wired(OURS, "S>a", MessagesState, a=node)
    builder.add_conditional_edges("a", lambda s: END if len(s["messages"]) >= turns else "a")
    return builder.compile(saver, recursion_limit=turns)


async def test_a_growing_conversation_encodes_and_stores_each_message_about_once(monkeypatch):
    encoded, take_apart = [], classes.Classes.take_apart
    monkeypatch.setattr(
        classes.Classes, "take_apart", lambda self, *a: encoded.append(a) or take_apart(self, *a)
    )
    saver = InMemorySaver()
    await chatter(lambda state: {"messages": AIMessage("x" * 1000)}, 100, saver).ainvoke({}, T)
    assert 100 <= len(encoded) < 300
    assert sum(len(row.data) for row in await saver.list_checkpoints("t", "", limit=200)) < 400_000


async def test_a_message_edited_in_place_and_returned_is_saved():
    def node(state):
        state["messages"][0].content += "!"
        return {"messages": [state["messages"][0], AIMessage("more")]}

    graph = chatter(node, 3, InMemorySaver())
    await graph.ainvoke({"messages": "hi"}, T)
    assert (await graph.aget_state(T)).values["messages"][0].content == "hi!!"
