import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from dask import config as dask_config

from benchmarks.executors import local_cluster
from bsp_async.executors import DaskExecutor, ProcessExecutor
from tests.executors.kit import Board


@pytest.fixture(scope="package")
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture(scope="package")
def processes():
    with ProcessExecutor(max_workers=2) as pool:
        yield pool


@pytest.fixture(scope="package")
def stdlib():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="package")
def client():
    # 15 s after a test kills a worker, Dask would drop it for good if a later test has it down.
    patience = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask_config.set(patience), local_cluster(workers=2) as client:
        yield client


@pytest.fixture
def dask(client):
    client.wait_for_workers(2)
    return DaskExecutor(client)


@pytest.fixture(params=["loop", "threads", "processes", "stdlib", "dask"])
def anywhere(request, no_task_left):
    """Every place that a node can run. With no executor, it is the measure for the others."""
    return None if request.param == "loop" else request.getfixturevalue(request.param)


@pytest.fixture(params=["processes", "dask"])
def remote(request, no_task_left):
    return request.getfixturevalue(request.param)


@pytest.fixture
def board(tmp_path):
    board = Board(tmp_path)
    yield board
    board.post("go")  # so that no worker stays behind in a failed test
