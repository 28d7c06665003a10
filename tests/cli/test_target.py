import shutil
import sys
from pathlib import Path

import pytest

ONE = "from bsp_async import *\nb = StateGraph(dict).add_node('a', dict).add_edge(START, 'a')\n"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("flow.py:graph", "no file 'flow.py'. Did you mean 'flows.py'?"),
        ("no_such.module:graph", "no module 'no_such.module'"),
        (":graph", "no module ''"),
        ("flows.py:grahp", "has no 'grahp'. Did you mean 'graph'?"),
        ("flows.py:hard", "is a function, not a graph"),
        ("flows.py", "Say which graph"),
        ("json", "no graph or builder"),
        ("", "Missing argument"),
    ],
)
def test_a_wrong_name_gets_one_line(cli, target, expected):
    assert expected in cli(f"draw {target}").complaint


@pytest.mark.parametrize("path", ["one.py", "json.py", "my graph.v2.py", "deep/er/one.py"])
def test_a_file_may_have_any_name_and_its_only_graph_needs_none(cli, project, path):
    (project / path).parent.mkdir(parents=True, exist_ok=True)
    (project / path).write_text(f"{ONE}g = b.compile(name='mine')\nprint('noise')\n")
    assert cli(f"check '{path}'").out.startswith("Expected supersteps of 'mine'")
    assert hasattr(sys.modules["json"], "loads")


def test_a_function_that_needs_no_arguments_is_called_for_its_graph(cli, project):
    (project / "made.py").write_text(f"{ONE}def build(**options): return b\ndef other(): return ''")
    assert cli("run made.py:build --input '{\"x\": 1}' --json").json == {"x": 1}
    assert "made.py:other returned a str, not a graph" in cli("run made.py:other").complaint


@pytest.mark.parametrize(("name", "reports"), [("", 2), (":graph", 2), (":with_a_list_edge", 1)])
def test_the_uneven_join_example_can_be_run(cli, project, name, reports):
    shutil.copy(Path(__file__).parents[2] / "examples/uneven_join.py", project)
    assert cli(f"run uneven_join.py{name} --json").json["log"].count("report") == reports


def test_a_file_in_a_package_can_import_its_neighbours(cli, project):
    package = project / "src" / "shop"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "parts.py").write_text(ONE)
    (package / "main.py").write_text("from .parts import b")
    assert cli("run src/shop/main.py:b --input '{\"x\": 1}' --json").json == {"x": 1}


@pytest.mark.parametrize(
    ("source", "expected"),
    [("import not_installed_here", "ModuleNotFoundError"), ("def (", "SyntaxError")],
)
def test_the_users_own_import_error_keeps_its_traceback(cli, project, source, expected):
    (project / "broken.py").write_text(source)
    ended = cli("run broken:graph")
    assert (ended.code, ended.err.count("File "), expected in ended.err) == (1, 1, True)
    assert 'broken.py", line 1' in ended.err


def test_an_invalid_graph_is_one_line_with_its_place(cli, project):
    (project / "bad.py").write_text(f"{ONE}g = b.add_edge('a', 'aa').compile()")
    complaint = cli("run bad.py:g").complaint
    assert "Did you mean 'a'?" in complaint and complaint.endswith("bad.py, line 3)")


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [
        ("asyncpg", "threads --db postgresql://127.0.0.1/none", "postgres"),
        ("uvicorn", "serve flows.py:graph", "web"),
        ("langgraph", "import-threads flows.py:graph --into flows.py:graph", "compat"),
        ("opentelemetry", "run traced.py:g", "otel"),
    ],
)
def test_a_missing_extra_gets_one_line(cli, project, monkeypatch, package, command, extra):
    traced = "from bsp_async.tracing import *\ng = b.compile(observers=[OpenTelemetryObserver()])"
    (project / "traced.py").write_text(ONE + traced)
    monkeypatch.setitem(sys.modules, package, None)
    assert f"[{extra}]" in cli(command).complaint


def test_draw_can_leave_subgraphs_closed(cli):
    assert "report" not in cli("draw flows.py:nested --flat").out
