"""An order service in two versions. The second keeps cents in place of a price."""

import operator
from typing import Annotated, TypedDict

from bsp_async import interrupt
from tests.durable.kit import sketch


class One(TypedDict, total=False):
    log: Annotated[list, operator.add]
    price: float


class Two(TypedDict, total=False):
    events: Annotated[list, operator.add]
    cents: int
    currency: str


def strict(values):
    """As most are written: it counts on its fields."""
    return {"events": values["log"], "cents": round(values["price"] * 100), "currency": "EUR"}


def tolerant(values):
    if "log" in values:
        values["events"] = values.pop("log")
    if "price" in values:
        values["cents"] = round(values.pop("price") * 100)
    return {"currency": "EUR", **values}


def guarded(values):
    """It returns early."""
    return tolerant(values) if values.get("price") else values


def first(saver, paths="START draft review", calls=None, **nodes):
    def review(state):
        return {"log": [interrupt("ok?")]}

    return sketch(paths, calls, One, **{"review": review} | nodes).compile(saver, name="shop")


def second(saver, upgrade=strict, paths="START draft review", calls=None, **nodes):
    def review(state):
        return {"events": [(interrupt("ok?"), state["cents"])]}

    nodes = {"draft": lambda state: {"events": ["draft"]}, "review": review} | nodes
    builder = sketch(paths, calls, Two, **nodes)
    return builder.compile(saver, name="shop", version=2, upgrades={1: upgrade})


async def all_stored(saver, thread):
    """Every row of the thread, and its status."""
    rows = [(await saver.get_thread(thread)).status]
    for ns in sorted(await saver.list_namespaces(thread)):
        for row in await saver.list_checkpoints(thread, ns, limit=1000):
            rows.append((row, dict((await saver.load(thread, ns, row.id)).records)))
    return rows
