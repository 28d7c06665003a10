"""Runs every example as a script, the way that a reader would."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))

# The lines that an example must print, in this order. Other examples only have to succeed.
OUTPUT = {
    "scoring.py": [
        "report saw a score of 65: hard skills: +35, soft skills: +30",
        "total: 65",
    ],
    "uneven_join.py": [
        "plain edges: report ran 2x: hard_review background_check report soft_review report",
        'join="all": report ran 1x: hard_review background_check soft_review report',
        "defer=True: report ran 1x: hard_review background_check soft_review report",
        "a list edge: report ran 1x: hard_review background_check soft_review report",
        "equal paths: report ran 1x: hard_review background_check soft_review report",
    ],
    "review_loop.py": [
        "draft 1: too long, no greeting",
        "draft 2: no greeting",
        "draft 3: approved",
        "sent: Hello! We would like to meet you.",
    ],
    "map_reduce.py": ["Ada: 3", "Grace: 2", "Linus: 1", "shortlist: Ada, Grace"],
}
# Parallel nodes print in any order.
ANYWHERE = {"scoring.py": ["hard_review saw a score of 0", "soft_review saw a score of 0"]}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_prints_what_it_should(example, tmp_path):
    done = subprocess.run(
        [sys.executable, str(example)],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    if (expected := OUTPUT.get(example.name)) is not None:
        assert [line for line in lines if line in expected] == expected
        assert set(ANYWHERE.get(example.name, ())) <= set(lines)
        assert done.stderr == ""


def test_every_expected_output_has_its_example():
    assert set(OUTPUT) <= {example.name for example in EXAMPLES}
