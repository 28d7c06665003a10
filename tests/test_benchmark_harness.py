"""The benchmarks' figures are only as honest as these."""

import itertools

import pytest

from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    Comparison,
    ResultsDiffer,
    Timing,
    compare_sync,
    format_percentile,
    print_comparisons,
)


def test_contenders_take_turns():
    calls = []
    timings = compare_sync({name: lambda name=name: calls.append(name) for name in "ab"}, 0)
    assert "".join(name for name, _ in itertools.groupby(calls)) == "ababab"
    assert [len(timings[name].latencies) for name in "ab"] == [calls.count(n) - 1 for n in "ab"]


def test_results_that_drift_apart_after_the_warm_up_stop_the_comparison():
    with pytest.raises(ResultsDiffer, match="steady gave 0, but drifting gave 1"):
        compare_sync({"steady": lambda: 0, "drifting": itertools.count().__next__}, 0)


@pytest.mark.parametrize(("runs", "shown"), [(99, "n/a"), (100, "~99.0 s"), (1000, "990 s")])
def test_a_percentile_says_when_it_rests_on_few_runs(runs, shown):
    assert format_percentile(range(runs, 0, -1), 0.99) == shown


@pytest.mark.parametrize(("their_cpu", "result"), [(60, "| met"), (59, "| **missed**")])
def test_the_target_is_judged_by_cpu_per_run(their_cpu, result, capsys):
    timings = {OURS: Timing([1.0] * 4, cpu=4), LANGGRAPH: Timing([1.0] * 2, cpu=their_cpu)}
    print_comparisons([Comparison("chain", timings, target=30)])
    assert result in capsys.readouterr().out
