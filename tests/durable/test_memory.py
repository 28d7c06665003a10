"""What a saved run lets go of."""

import gc
import weakref
from dataclasses import dataclass

from bsp_async import Command
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, sketch


async def test_a_graph_whose_node_refers_to_it_is_collected(config):
    class Agent:
        async def node(self, state):
            return {"note": 1}

    agent = Agent()
    agent.graph = sketch("START a b", a=agent.node).compile(InMemorySaver())
    await agent.graph.ainvoke({}, config)
    alive = weakref.ref(agent)
    del agent
    gc.collect()
    assert alive() is None


@dataclass
class Large:
    pass


async def test_a_restored_result_lasts_no_longer_than_its_value(config):
    async def writes(state):
        return {"note": Large()}

    async def replaces(state):
        seen.append(weakref.ref(state["note"]))
        return {"note": None}

    async def looks(state):
        gc.collect()
        return {"log": [seen[0]() is None]}

    seen = []
    nodes = {"ask": asks("ok?"), "writes": writes, "replaces": replaces, "looks": looks}
    builder = sketch("START ask, START writes replaces between looks", **nodes)
    graph = builder.compile(InMemorySaver(types=[Large]))
    await graph.ainvoke({}, config)
    assert (await graph.ainvoke(Command(resume="yes"), config))["log"] == ["yes", "between", True]
