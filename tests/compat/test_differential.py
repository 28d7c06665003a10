"""A sample of the random graphs. `python -m benchmarks.differential` runs 5,000."""

import re
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.differential import Mismatch, check
from benchmarks.differential.engines import OURS
from tests.compat.kit import ROWS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_graphs_behave_the_same_on_both_engines(first):
    tally = sum((check(seed) for seed in range(first, first + 20)), Counter())
    assert all(tally[kind] for kind in ("tasks", "chunks", "pauses", "calls: replay"))


def test_random_time_travel_ends_the_same_on_both_engines():
    tally = sum(map(check, [60, 135, 151, 189, 238, 253, 332]), Counter())  # few seeds have these
    kinds = "calls: replay within", "calls: fork within", "replays with checkpointer=True"
    assert all(tally[kind] for kind in (*kinds, "older questions", "older errors"))


def test_the_comparison_notices_another_merge_order(monkeypatch):
    monkeypatch.setattr(OURS, "by_name", {})
    with pytest.raises(Mismatch):
        for seed in range(20):
            check(seed)


def test_every_difference_has_a_row_and_every_row_a_test():
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.compat.{path.stem}")
    page = (ROOT / "docs/differences.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| \*\*(.+?)\*\* \|", page.replace("`", ""), re.MULTILINE)) == {*ROWS}
    sources = [path.read_text("utf-8") for path in (ROOT / "benchmarks/differential").glob("*.py")]
    excused = set(re.findall(r'(?:# |""")\[(.+?)\]', "".join(sources)))
    assert excused
    assert excused <= {*ROWS}
