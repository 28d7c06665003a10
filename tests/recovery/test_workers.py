import gc
import weakref

from benchmarks.long_runs.crashes import Trial
from bsp_async import Runner, get_runtime
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import sketch
from tests.loops import idle


async def test_runs_and_timers_outlive_their_workers_and_the_server(postgres_server, postgres_dsn):
    report = await Trial(postgres_server, postgres_dsn, threads=12, runs_each=4).run(2, 1)
    assert report.faults == ([], [], [])
    assert (report.runs, report.kills, report.restarts) == (48, 2, 1)


async def test_a_worker_leaves_no_run_for_the_garbage_collector():
    async def note_context(state):
        contexts.append(weakref.ref(get_runtime().context))

    class Context:
        pass

    contexts, graph = [], sketch("START a", a=note_context).compile(InMemorySaver())
    gc.disable()
    try:
        async with Runner() as runner:
            runner.watch(graph, context=lambda thread: Context())
            await (await runner.submit(graph, {}, {"thread_id": "t"})).wait()
        await idle()
        assert [context() for context in contexts] == [None]
    finally:
        gc.enable()
