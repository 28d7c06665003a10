"""The example that serves an unchanged agent, in real processes and with a real kill."""

import asyncio
import os
import re
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from subprocess import PIPE, STDOUT

from benchmarks.web.serving import client_for
from tests.web.serving import ROOT, read_all

EXAMPLE = ROOT / "examples" / "langgraph_agent"
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


@asynccontextmanager
async def until_killed(folder, refund_seconds):
    environment = {**os.environ, "CHAT_MODEL": "", "REFUND_SECONDS": str(refund_seconds)}
    command = sys.executable, EXAMPLE / "app.py", "--port", "0"
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=environment, stdout=PIPE, stderr=STDOUT
    )
    printed = []

    async def prints(pattern):
        while not (found := re.search(pattern, "".join(printed))):
            printed.append((await process.stdout.readline()).decode())
            assert printed[-1], "".join(printed)
        return found

    try:
        async with client_for((await prints(r"127\.0\.0\.1:(\d+)"))[1]) as client:
            client.prints, client.printed = prints, printed
            yield client
    finally:
        process.kill()
        printed += (await process.communicate())[0].decode().splitlines(keepends=True)


def tool_calls(server):
    return sorted(line.strip() for line in server.printed if " order " in line)


async def test_the_agent_survives_a_kill_while_paused_and_in_mid_run(tmp_path):
    assert "bsp_async" not in (EXAMPLE / "agent.py").read_text()
    async with until_killed(tmp_path, 600) as first:
        for thread, order in ("paused", 17), ("running", 18):
            body = {"input": {"messages": f"Where is order {order}?"}}
            answer = await first.post(f"/threads/{thread}/runs", json=body)
            assert answer.json()["status"] == "interrupted"
        await first.post("/threads/running/runs", json={**APPROVE, "background": True})
        await first.prints("Refunding order 18")
    assert tool_calls(first) == ["Looking up order 17", "Looking up order 18", "Refunding order 18"]

    with closing(sqlite3.connect(tmp_path / "agent.db.bsp")) as db, db:  # as if 15 s had passed
        lapsed = db.execute("UPDATE bsp_threads SET expires_at = 0 WHERE token IS NOT NULL")
        assert lapsed.rowcount == 1

    async with until_killed(tmp_path, 0) as second:
        await second.prints("Refunding order 18")  # nobody asked for it
        recovered = (await read_all(second, "/threads/running/events"))[-1].data
        [question] = (await second.get("/threads/paused")).json()["interrupts"]
        assert question["value"]["action_requests"][0]["args"] == {"order": 17}
        approved = (await second.post("/threads/paused/runs", json=APPROVE)).json()
    for result, order in (approved, 17), (recovered, 18):
        messages = result["values"]["messages"]
        assert [message["type"] for message in messages] == [
            "human",
            "ai",
            "tool",
            "ai",
            "tool",
            "ai",
        ]
        assert (result["status"], messages[-1]["content"]) == (
            "done",
            f"Order {order} is refunded.",
        )
    assert tool_calls(second) == ["Refunding order 17", "Refunding order 18"]
