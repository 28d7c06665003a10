"""The stdio server of `mcp_tools.py`. Its total shows how often a call has arrived."""

from mcp.server.fastmcp import FastMCP

server, paid = FastMCP("till", log_level="ERROR"), []


@server.tool()
def pay(amount: int) -> int:
    """Pay an amount, and give the total so far."""
    if amount < 0:
        raise ValueError("The amount is negative.")
    paid.append(amount)
    return sum(paid)


@server.tool()
def weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"Sunny in {city}."


server.run()
