from benchmarks.crashes.trial import Trial


def test_kills_at_random_moments_lose_nothing_and_rerun_only_tasks_in_flight(address, thread):
    report = Trial(address, f"{thread}-").run(kills=3)
    assert report.broken_states == report.wrong_results == report.needless_reruns == []
    assert report.kills == 3 and report.tasks >= 24
