"""PageRank, the classic BSP program: each superstep sends one task to each partition of a graph.

A partition spreads its pages' rank along their links. The barrier gathers the contributions in
partition order, so the sums, and the answer, are the same to the last bit on every executor.
"""

import logging
import operator
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, TypedDict

from bsp_async import END, START, Overwrite, Runtime, Send, StateGraph
from bsp_async.executors import DaskExecutor, ProcessExecutor

PAGES = 1500
PARTITIONS = 4
DAMPING = 0.85
TOLERANCE = 1e-9

Links = list[list[int]]  # for each page, the pages that it links to


class Ranking(TypedDict):
    ranks: list[float]
    change: float
    contributions: Annotated[list[list[float]], operator.add]


class Partition(TypedDict):
    pages: range
    ranks: list[float]


def spread(partition: Partition, runtime: Runtime[Links]):
    links = runtime.context  # it never changes, so it is shipped once and not with each task
    received, stranded = [0.0] * len(links), 0.0
    for page, rank in zip(partition["pages"], partition["ranks"], strict=True):
        for target in links[page]:
            received[target] += rank / len(links[page])
        if not links[page]:
            stranded += rank  # a page with no links shares its rank with every page
    return {"contributions": [[rank + stranded / len(links) for rank in received]]}


def combine(state: Ranking):
    floor = (1 - DAMPING) / len(state["ranks"])
    ranks = [floor + DAMPING * sum(parts) for parts in zip(*state["contributions"], strict=True)]
    change = sum(abs(new - old) for new, old in zip(ranks, state["ranks"], strict=True))
    return {"ranks": ranks, "change": change, "contributions": Overwrite([])}


def next_round(state: Ranking):
    if state["change"] < TOLERANCE:
        return END
    ranks = state["ranks"]
    return [
        Send("spread", {"pages": range(n, len(ranks), PARTITIONS), "ranks": ranks[n::PARTITIONS]})
        for n in range(PARTITIONS)
    ]


def pagerank(links: Links, executor=None) -> list[float]:
    builder = StateGraph(Ranking)
    builder.add_node(spread, executor=executor).add_node(combine)
    builder.add_conditional_edges(START, next_round, ["spread", END])
    builder.add_edge("spread", "combine")
    builder.add_conditional_edges("combine", next_round, ["spread", END])
    graph = builder.compile(recursion_limit=400)
    start = {"ranks": [1 / len(links)] * len(links), "change": 1.0}
    return graph.invoke(start, context=links)["ranks"]


def random_links(pages: int) -> Links:
    generator = random.Random(7)
    return [generator.sample(range(pages), generator.randrange(30)) for _ in range(pages)]


def check_against_networkx(links: Links, ranks: list[float]) -> float:
    import networkx

    web = networkx.DiGraph(dict(enumerate(links)))
    expected = networkx.pagerank(web, alpha=DAMPING, tol=1e-14)
    gap = max(abs(rank - expected[page]) for page, rank in enumerate(ranks))
    assert gap < TOLERANCE
    return gap


@contextmanager
def local_dask():
    """Two workers on 127.0.0.1. Dask's defaults would listen on every interface."""
    import dask
    from distributed import Client, LocalCluster

    no_routes = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
    with (
        dask.config.set(no_routes),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_port=0,
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield DaskExecutor(client)


if __name__ == "__main__":
    links = random_links(PAGES)
    ranks = pagerank(links)
    print(f"page {ranks.index(max(ranks))} ranks highest, with {max(ranks):.6f}")
    print(f"networkx differs by at most {check_against_networkx(links, ranks):.0e}")
    for name, start in [
        ("threads", lambda: ThreadPoolExecutor(2)),
        ("processes", lambda: ProcessExecutor(max_workers=2)),
        ("Dask", local_dask),
    ]:
        with start() as executor:
            assert pagerank(links, executor) == ranks
        print(f"{name}: the same answer")
