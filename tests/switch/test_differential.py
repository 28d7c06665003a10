"""A sample of `python -m benchmarks.differential --switch`."""

import re
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.differential import Mismatch, check
from bsp_async.compat import _state_graph
from tests.switch.kit import differs_in_early_releases
from tests.switch.test_rows import KEPT


@differs_in_early_releases
def test_random_graphs_behave_the_same_under_the_switch():
    seeds = [*range(3), 13, 30, 922]  # values at a pause, and a breakpoint at the budget's end
    tally = sum((check(seed, switched=True) for seed in seeds), Counter())
    assert all(tally[kind] for kind in ("tasks", "chunks", "pauses", "calls: replay"))


def test_the_comparison_notices_another_rule_for_deferred_nodes(monkeypatch):
    monkeypatch.setattr(_state_graph, "_hold_deferred", None)
    with pytest.raises(Mismatch):
        check(480, switched=True)


def test_each_allowance_under_the_switch_names_a_kept_row():
    sources = (Path(__file__).parents[2] / "benchmarks/differential").glob("*.py")
    text = "".join(path.read_text("utf-8") for path in sources)
    excused = set(re.findall(r'(?:# |"""|\] )\[([A-Za-z][^]]+)\](?= [A-Z[]|\n)', text))
    assert len(excused) > 10
    assert excused <= KEPT.keys()
