import io
import json
import re
import socket
import subprocess
import sys

import pytest

from bsp_async.checkpoint import SqliteSaver

TEXT = {"text": "简历 résumé"}


@pytest.mark.parametrize("target", ["flows.py:graph", "flows:graph", "./flows.py:builder"])
def test_the_result_alone_goes_to_stdout_and_progress_to_stderr(cli, target):
    ended = cli(f"""run {target} --input '{{"text": "cv"}}' --json""")
    assert ended.code == 0
    assert ended.json == {
        "text": "cv",
        "score": 65,
        "log": ["hard", "soft", "report"],
        "notes": {"day": "2020-01-02", "by": "report"},
        "offer": {"salary": 65},
    }
    assert re.search(r"step 1 .* hard, soft.*\nstep 2 .* report\n", ended.err)
    assert "printed by a node" in ended.err and "written by a node" in ended.err


def test_progress_blames_a_queue_and_not_its_last_task(cli, project):
    (project / "queued.py").write_text(
        "import asyncio\nfrom bsp_async import *\n"
        "b = StateGraph(dict).add_node('a', lambda _: asyncio.sleep(0.05), max_concurrency=2)\n"
        "b.add_conditional_edges(START, lambda _: [Send('a', n) for n in range(8)])"
    )
    assert re.search(r"a x8  \(queued .* for max_concurrency\)\n", cli("run queued.py").err)


def test_without_json_the_result_is_shown_as_python(cli):
    ended = cli("run flows.py:graph -q")
    assert "'offer': Offer(salary=65)" in ended.out
    assert "step" not in ended.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_an_input_file_or_stdin_may_be_in_any_unicode_form(cli, project, monkeypatch, encoding):
    data = json.dumps(TEXT, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    (project / "in.json").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in ("@in.json", "-"):
        assert cli(f"run flows.py:graph --input {source} --json").json["text"] == TEXT["text"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--input '{text: 1}'", "not valid JSON: Expecting property name"),
        ("--input in.json", "write @ before its name"),
        ("--input @gone.json", "Cannot read 'gone.json' for --input: No such file"),
        ("--input @.", "Is a directory"),
        ("--input @empty.json", "empty.json is empty"),
        ("--input @latin.json", "not UTF-8 or UTF-16 text"),
        ("--input '[1]'", "must be a JSON object"),
        ("--input null", "must be a JSON object"),
        ("""--input '{"text": 1, "text": 2}'""", "the key 'text' twice"),
        ("--input - --context -", "Only one option can read stdin"),
        ("--input {} --thread t --resume", "only one of them"),
        ("--resume yes", "--resume needs --thread"),
        ("--thread t --resume yes", "needs the --db"),
        ("--thread t --db gone.db --resume", "no file 'gone.db'"),
        ("--thread t --db latin.json", "was left as it is"),
        ("--thread t --db gone/threads.db", "folder that exists"),
        ("--db mysql://127.0.0.1/x", "not a mysql:// one"),
        ("--trace gone/out.html", "Cannot write 'gone/out.html'"),
        ("--trace flows.py", "would overwrite 'flows.py'"),
        ("--recursion-limit 0", "--recursion-limit"),
        ("--inptu {}", "--input"),
    ],
)
def test_a_mistake_gets_one_line_and_runs_nothing(cli, project, options, expected):
    (project / "empty.json").write_text("\n")
    (project / "latin.json").write_bytes('{"text": "résumé"}'.encode("cp1252"))
    assert expected in cli(f"run flows.py:graph {options}").complaint


def test_an_unknown_input_key_is_a_warning(cli):
    ended = cli("""run flows.py:graph --input '{"txet": 1}'""")
    assert re.match(r"warning: .*'txet'.*Did you mean 'text'\?\n", ended.err)


def test_an_error_of_the_engine_is_one_line(cli):
    ended = cli("run flows.py:asks --recursion-limit 1 -q")
    assert "used its limit of 1 steps with 'ask' still pending" in ended.complaint


def test_a_nodes_exception_keeps_its_traceback_and_the_thread_can_go_on(cli, project):
    ended = cli("run flows.py:failing --db t.db --trace out.html")
    assert (ended.code, ended.out) == (1, "")
    assert re.search(r'Traceback.*\n  File ".*flows.py", line \d+, in fragile\n', ended.err)
    assert "LookupError: no such candidate\nNode 'fragile' failed in step 2" in ended.err
    assert "no such candidate" in (project / "out.html").read_text()
    (project / "mended").touch()
    advice = re.search("To continue: bsp-async (.*)", ended.err)[1]
    assert cli(f"{advice} --json").json["log"] == ["soft", "mended"]


@pytest.mark.parametrize(
    ("given", "answer"),
    [("yes", "yes"), ("true", True), ("null", None), ("-1", -1), ("'[1]'", [1]), ("@a.json", "é")],
)
def test_a_pause_is_answered_by_a_later_command(cli, project, given, answer):
    (project / "a.json").write_text('"é"', encoding="utf-16")
    paused = cli("run flows.py:asks --db t.db --thread t --json")
    assert (paused.code, paused.json["__interrupt__"][0]["value"]) == (3, "Hire?")
    assert "flows.py:asks --db t.db --thread t --resume ANSWER" in paused.err
    resumed = cli(f"run flows.py:asks --db t.db --thread t --resume {given} --json")
    assert (resumed.code, resumed.json["answer"], resumed.json["score"]) == (0, answer, 30)


def test_a_wrong_answer_or_thread_loses_nothing(cli):
    command = "run flows.py:asks_number -q --db t.db --thread"
    cli(f"{command} alice")
    assert "Did you mean 'alice'?" in cli(f"{command} alcie --resume 1").complaint
    assert "not valid JSON" in cli(f"{command} alice --resume '{{oops'").complaint
    assert "integer" in cli(f"{command} alice --resume lots").complaint
    assert cli(f"{command} alice").code == 3, "with no input it asks again"
    assert cli(f"{command} alice --resume 70 --json").json["answer"] == 70
    for again in ("--resume 80", "--resume", ""):
        assert "has finished" in cli(f"{command} alice {again}").complaint


def test_several_questions_are_answered_by_id(cli):
    command = "run flows.py:asks_twice --db t.db --thread t --json"
    answers = {q["id"]: q["value"].upper() for q in cli(command).json["__interrupt__"]}
    assert cli(f"{command} --resume '{json.dumps(answers)}'").json["log"] == ["LEFT?", "RIGHT?"]


def test_a_breakpoint_is_passed_with_a_bare_resume(cli):
    command = "run flows.py:gated --db t.db --thread t"
    paused = cli(f"{command} --json")
    assert (paused.code, paused.json["__interrupt__"]) == (3, [])
    assert "breakpoint before report" in paused.err
    assert cli(f"{command} --resume --json").json["log"] == ["hard", "soft", "report"]


def test_with_no_db_a_state_need_not_be_saveable(cli):
    ended = cli("run flows.py:holds_a_lock --json")
    assert (ended.code, "Nothing was saved" in ended.err) == (3, True)
    notes = ended.json["notes"]
    assert (notes["[1, 2]"], notes["raw"], "lock object" in notes["lock"]) == (
        ["NaN"],
        "_w==",
        True,
    )


def test_a_graphs_own_saver_is_used_unless_db_replaces_it(cli):
    cli("run flows.py:saving --thread own")
    cli("run flows.py:saving --thread other --db sqlite:///other.db")
    for name in ("own", "other"):
        with SqliteSaver(f"{name}.db") as saver:
            assert [thread.thread_id for thread in saver.list_threads()] == [name]


def test_postgres_keeps_a_pause_and_its_url_is_not_echoed(cli, postgres_dsn):
    paused = cli(f"run flows.py:asks --db '{postgres_dsn}' --thread t")
    assert (paused.code, "://" in paused.err) == (3, False)
    assert cli(f"threads --db '{postgres_dsn}' --json").json[0]["status"] == "interrupted"
    resumed = cli(f"run flows.py:asks --db '{postgres_dsn}' --thread t --resume yes --json")
    assert resumed.json["answer"] == "yes"


def test_a_postgres_that_does_not_answer_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr("bsp_async._cli.stores._FIRST_CONTACT", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://ann:hunter2@127.0.0.1:{deaf.getsockname()[1]}/x"
        complaint = cli(f"run flows.py:graph --db {url}").complaint
    assert "out of reach" in complaint
    assert "hunter2" not in complaint and ".py" not in complaint


def test_the_context_reaches_nodes(cli):
    assert cli("""run flows.py:greets --context '{"user": "ann"}' --json""").json["text"] == "ann"


def test_the_trace_can_leave_values_out(cli, project):
    for option, has_values in (("", True), ("--no-patches", False)):
        cli(f"run flows.py:graph --trace out.html {option}")
        assert ("Offer(salary=65)" in (project / "out.html").read_text()) is has_values


def test_python_m_works_and_draw_imports_nothing_heavy(project):
    command = [sys.executable, "-X", "importtime", "-m", "bsp_async", "draw", "flows.py:nested"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ended.stdout.startswith("flowchart TD\n") and "report" in ended.stdout
    assert re.findall(r"\| +(rich|fastapi|uvicorn|asyncpg|opentelemetry)\n", ended.stderr) == []


STRICT_FLOW = """
from datetime import date
from pydantic import BaseModel
from bsp_async import START, StateGraph, interrupt

class Stay(BaseModel, strict=True):
    day: date

def ask(state):
    return {"day": max(state.day, interrupt("Until?", response_schema=Stay).day)}

graph = StateGraph(Stay).add_node(ask).add_edge(START, "ask").compile()
"""


def test_json_means_what_it_means_to_pydantic(cli, project):
    (project / "stay.py").write_text(STRICT_FLOW)
    run = "run stay.py:graph --db t.db --thread t --json -q"
    assert "day: Input should be" in cli(f"""{run} --input '{{"day": 1}}'""").complaint
    assert cli(f"""{run} --input '{{"day": "2020-01-01"}}'""").code == 3
    assert cli(f"""{run} --resume '{{"day": "2021-01-01"}}'""").json == {"day": "2021-01-01"}
