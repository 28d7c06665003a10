"""An order service: a large order waits for approval, and a follow-up goes out days later.

    python examples/order_service/app.py --day 10      # so that a "day" takes ten seconds

    curl localhost:8000/runs/queue -H 'Idempotency-Key: cart-17' \\
        --json '{"input": {"email": "ann@example.com", "cents": 90000}}'
    curl 'localhost:8000/threads?status=interrupted'
    curl localhost:8000/threads/ID/runs --json '{"resume": true}'
    curl localhost:8000/threads/ID/signals --json '{"input": {"wants_email": false}}'

Stop it and start it again at any moment, or run several on one file: deadlines and sleeps hold.
Anyone who reaches it may approve orders, so a real one passes `dependencies=` to the router.
It needs the `web` extra.
"""

import argparse
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TypedDict

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, Field

from bsp_async import END, START, StateGraph, interrupt
from bsp_async.checkpoint import SqliteSaver
from bsp_async.web import graph_router

NEEDS_APPROVAL = 50_000  # cents


class Checkout(BaseModel):
    """All that a client may send."""

    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+$")
    cents: int = Field(gt=0)
    wants_email: bool = True


class Receipt(TypedDict, total=False):
    """All that a client is shown."""

    cents: int
    stage: str


class Order(Receipt, total=False):
    email: str
    wants_email: bool


def from_version_1(values):
    """It kept the price in euros, and had no way to turn emails down."""
    if "price" in values:
        values["cents"] = round(values.pop("price") * 100)
    return {"wants_email": True, **values}


async def charge_card(cents, key):
    print(f"Charged {cents / 100:.2f} under key {key}", flush=True)


async def send_email(to, subject):
    print(f"Email to {to}: {subject}", flush=True)


def build_graph(saver=None, day=timedelta(days=1)):
    async def approve(state):
        question = f"Approve an order of {state['cents'] / 100:.2f}?"
        is_approved = state["cents"] < NEEDS_APPROVAL or interrupt(
            question, response_schema=bool, timeout=2 * day, default=False
        )
        return {"stage": "approved" if is_approved else "declined"}

    async def charge(state, runtime):
        # The key lets the payment provider refuse a repeat, should we die just after the call.
        await runtime.once("card", charge_card, state["cents"], runtime.idempotency_key)
        return {"stage": "paid"}

    async def follow_up(state, runtime):
        await runtime.sleep(3 * day)
        if state["wants_email"]:  # as it is on waking, with any signal that came meanwhile
            await runtime.once("email", send_email, state["email"], "How was your order?")
        return {"stage": "closed"}

    builder = StateGraph(Order, input_schema=Checkout, output_schema=Receipt)
    builder.add_node(approve).add_edge(START, "approve").add_sequence([charge, follow_up])
    builder.add_conditional_edges(
        "approve", lambda state: state["stage"], {"approved": "charge", "declined": END}
    )
    # Before a deploy: bsp-async check examples/order_service/app.py:build_graph --db orders.db
    return builder.compile(
        saver, name="orders", version=2, upgrades={1: from_version_1}, renamed={"review": "approve"}
    )


def create_app(database, day=timedelta(days=1)):
    saver = SqliteSaver(database)

    @asynccontextmanager
    async def lifespan(app):
        async with saver:
            yield

    router = graph_router(
        build_graph(saver, day),
        list_threads=True,
        signals=["wants_email"],  # and not the amount, which may have been approved
        delete_after=90 * day,
    )
    app = FastAPI(title="Order service", lifespan=lifespan)
    app.include_router(router)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the order example on 127.0.0.1.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--db", default="orders.db", help="the SQLite file")
    parser.add_argument("--day", type=float, default=86_400, help="how many seconds a day takes")
    arguments = parser.parse_args()
    app = create_app(arguments.db, timedelta(seconds=arguments.day))
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False)
