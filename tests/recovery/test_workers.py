from benchmarks.long_runs.crashes import Trial


async def test_runs_and_timers_outlive_their_workers_and_the_server(postgres_server, postgres_dsn):
    report = await Trial(postgres_server, postgres_dsn, threads=12, runs_each=4).run(2, 1)
    assert report.faults == ([], [], [])
    assert (report.runs, report.kills, report.restarts) == (48, 2, 1)
