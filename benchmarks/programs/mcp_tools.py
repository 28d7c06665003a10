"""Tools of an MCP server, through langchain-mcp-adapters. They have no sync form."""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langgraph.types import Command, interrupt

from benchmarks.programs.kit import (
    APPROVE,
    ASYNC_WAYS,
    decide,
    edit,
    look,
    main,
    model,
    paying,
    scenario,
)

SERVER = str(Path(__file__).with_name("_mcp_server.py"))
TILL = {"till": {"transport": "stdio", "command": sys.executable, "args": ["-P", SERVER]}}


@scenario(parallel=True, ways=ASYNC_WAYS)
async def one_session_with_approvals(s):
    async with MultiServerMCPClient(TILL).session("till") as session:
        graph = create_agent(
            model([look(), paying(5)], [paying(-1)], [paying(6)], "Paid."),
            await load_mcp_tools(session),
            middleware=[HumanInTheLoopMiddleware({"pay": True})],
            checkpointer=s.saver,
        )
        for given in ("Pay.", decide(edit(4)), decide(APPROVE), decide(APPROVE)):
            await s.run(graph, given)


@scenario(ways=ASYNC_WAYS)
async def a_session_for_each_call_and_an_interceptor_that_asks(s):
    async def confirm(request, handler):
        amount = interrupt([request.args, request.runtime.tool_call_id])
        return await handler(request.override(args={"amount": amount}))

    tools = await MultiServerMCPClient(TILL, tool_interceptors=[confirm]).get_tools()
    graph = create_agent(model([paying(5)], "Paid."), tools, checkpointer=s.saver)
    await s.run(graph, "Pay.")
    await s.run(graph, Command(resume=3))


if __name__ == "__main__":
    main()
