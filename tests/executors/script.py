"""Run by a test. Everything here is defined in `__main__`, with no guard."""

import enum
import operator
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel

from bsp_async import START, StateGraph
from bsp_async.executors import ProcessExecutor

print("started", flush=True)
RATE = 1


class Colour(enum.Enum):
    RED = 1


@dataclass
class Price:
    amount: int

    def converted(self):
        return self.amount * RATE


class Item(BaseModel):
    price: Price
    colour: Colour


class Basket(BaseModel):
    items: Annotated[list[Item], operator.add] = []


class SoldOut(Exception):
    def __init__(self, colour, count):
        super().__init__(f"{count} short")
        self.colour = colour


def shop(basket: Basket):
    if len(basket.items) == 2:
        raise SoldOut(Colour.RED, 1)
    print("in a worker")
    basket.items.append(Item(price=Price(2), colour=Colour.RED))
    return basket


# Never closed: the script must end all the same.
builder = StateGraph(Basket).add_node(shop, executor=ProcessExecutor(1))
graph = builder.add_edge(START, "shop").compile()
items = graph.invoke({"items": [Item(price=Price(1), colour=Colour.RED)]})["items"]
assert items == [Item(price=Price(n), colour=Colour.RED) for n in (1, 2)]
RATE = 10
assert items[1].price.converted() == 20, "the class's methods were replaced by copies"
try:
    graph.invoke({"items": items})
except SoldOut as error:
    assert error.colour is Colour.RED
    print("checked")
