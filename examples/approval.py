"""A refund that waits for approval. One process pauses it, and another resumes it.

    python examples/approval.py request refunds.db order-7 120
    python examples/approval.py decide refunds.db order-7 yes

With no arguments it runs both, each as a process of its own, in a temporary folder.
"""

import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

from bsp_async import END, START, Command, Runtime, StateGraph, interrupt
from bsp_async.checkpoint import SqliteSaver


class Refund(TypedDict, total=False):
    amount: Decimal
    approved: bool
    receipt: str


def open_ticket(amount: Decimal) -> str:
    print(f"Opened a ticket for {amount}.")
    return "T-1"


def review(state: Refund, runtime: Runtime) -> Refund:
    # This node starts again from here when it is resumed, so the side effect goes through `once`.
    ticket = runtime.once_sync("ticket", open_ticket, state["amount"])
    return {"approved": interrupt(f"{ticket}: refund {state['amount']}?", response_schema=bool)}


def pay(state: Refund, runtime: Runtime) -> Refund:
    # A payment service that is given this key pays once, even if a crash makes the node run twice.
    return {"receipt": f"Paid {state['amount']} with key {runtime.idempotency_key}."}


builder = StateGraph(Refund).add_node(review).add_node(pay).add_edge(START, "review")
builder.add_conditional_edges("review", lambda s: "pay" if s["approved"] else END, ["pay", END])


def act(action: str, path: str, order: str, value: str) -> None:
    config = {"configurable": {"thread_id": order}}
    with SqliteSaver(path) as saver:
        graph = builder.compile(checkpointer=saver)
        if action == "request":
            paused = graph.invoke({"amount": Decimal(value)}, config)
            print("Waiting:", paused["__interrupt__"][0].value)
        else:
            print(graph.invoke(Command(resume=value), config).get("receipt", "Declined."))
        print(f"{order} is {graph.get_state(config).status}.")


def show_both() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "refunds.db")
        for action, value in [("request", "120.00"), ("decide", "yes")]:
            subprocess.run([sys.executable, __file__, action, path, "order-7", value], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            show_both()
        case ["request" | "decide" as action, path, order, value]:
            act(action, path, order, value)
        case _:
            sys.exit(__doc__)
