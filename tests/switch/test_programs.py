"""A sample of `python -m benchmarks.programs`, from those that need only langchain."""

import ast
from pathlib import Path

import pytest
from langchain.agents import middleware

from benchmarks import programs

FOLDER = Path(programs.__file__).parent


def test_a_program_prints_the_same_with_the_switch():
    runs = programs.compare("approvals", ["edited", "a_question_for_each_call"])
    assert len(runs) == 10
    assert {title: lines for title, lines in runs.items() if lines} == {}


def test_a_difference_is_shown_with_its_place():
    theirs, ours = ["same", "effect [1], [2], [3]"], ["same", "effect [1], [4], [3]"]
    found = [line.strip() for line in programs.differences(theirs, ours)]
    assert found == ["line 2: effect [1], [2], [3]", "-[2],", "+[4],"]


def test_a_program_that_fails_is_no_match():
    with pytest.raises(programs.ProgramFailed, match="No module named"):
        programs.transcript("langgraph", "missing")


def test_the_programs_use_each_middleware_and_nothing_of_ours():
    nodes = [n for path in FOLDER.glob("*.py") for n in ast.walk(ast.parse(path.read_bytes()))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in middleware.__all__ if name.endswith("Middleware")} <= used
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert [one for one in imports if "bsp_async" in one] == []
