import re
import sys

import pytest

from bsp_async._aio.portal import run_sync
from bsp_async.checkpoint import SqliteSaver


def undated(text):
    return re.sub(r" +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "", text).splitlines()


def test_threads_are_listed_by_status(cli):
    for name, graph in (("a", "graph"), ("b", "asks"), ("c", "failing")):
        cli(f"run flows.py:{graph} --db t.db --thread {name}")
    assert undated(cli("threads --db t.db").out)[1:] == [
        "b       interrupted  graph",
        "c       failed       graph",
        "a       done         scoring",
    ]
    for narrowed, expected in (("--status failed", "c"), ("flows.py:graph", "a")):
        assert [t["thread_id"] for t in cli(f"threads {narrowed} --db t.db --json").json] == [
            expected
        ]


def test_a_stopped_thread_is_cancelled_with_no_server(cli):
    cli("run flows.py:asks --db t.db --thread t")
    assert cli("cancel --db t.db --thread t")[::2] == (
        1,
        "Thread 't' is interrupted, so it has no run to cancel.\n",
    )
    with SqliteSaver("t.db") as saver:
        lease = run_sync(lambda: saver.acquire("t"))
        run_sync(lambda: saver.release(lease, "stopped"))
        assert "of graph 'graph'" in cli("cancel flows.py:graph --db t.db --thread t").complaint
        assert "Did you mean 't'" in cli("cancel --db t.db --thread tt").complaint
        for _ in range(2):
            assert cli("cancel --db t.db --thread t") == (0, "", "Thread 't' is cancelled.\n")
        assert [thread.status for thread in saver.list_threads()] == ["cancelled"]


@pytest.mark.parametrize(
    "db",
    [
        "host=127.0.0.1 password=Zq7",
        "postgresql:/ann:Zq7@127.0.0.1/db",
        "ann:Zq7@127.0.0.1/db",
        "ann:Zq7://x@127.0.0.1/db",
        "postgresql+asyncpg://ann:Zq7@127.0.0.1/db",
    ],
)
def test_a_malformed_database_url_is_not_shown_or_taken_for_a_file(cli, db):
    assert "Zq7" not in cli("threads postgresql://ann:Zq7:x@127.0.0.1/db").complaint
    for command in "threads", "run flows.py:graph":
        complaint = cli(f"{command} --db '{db}'").complaint
        assert "postgresql://" in complaint and "Zq7" not in complaint


def test_history_shows_each_steps_changes_without_the_graphs_classes(cli, project):
    cli("""run flows.py:graph --db t.db --thread t --input '{"text": "cv"}'""")
    (project / "flows.py").unlink()
    assert undated(cli("history --db t.db --thread t").out) == [
        "Thread 't' of graph 'scoring': done",
        "step 0  input",
        "    text = 'cv'",
        "step 1  hard, soft",
        "    score = 65",
        "    log += ['hard', 'soft']",
        "    notes |= {'day': datetime.date(2020, 1, 2)}",
        "step 2  report",
        "    log += ['report']",
        "    notes |= {'by': 'report'}",
        "    offer = {'salary': 65}",
    ]
    [last] = cli("history --db t.db --thread t --limit 1 --json").json["steps"]
    assert (last["ran"], last["changes"]["log"]) == (["report"], {"appended": ["report"]})


def test_history_ends_with_what_the_thread_waits_for(cli):
    cli("run flows.py:asks --db t.db --thread asks")
    cli("run flows.py:failing --db t.db --thread fails")
    assert re.search(
        r"next: ask\n +asks \(\w+\): Hire\?", cli("history --db t.db --thread asks").out
    )
    assert "fragile failed: LookupError" in cli("history --db t.db --thread fails").out


def test_a_branch_is_compared_with_its_own_parent(cli):
    cli("run flows.py:saving --thread t")
    graph, config = sys.modules["flows"].saving, {"configurable": {"thread_id": "t"}}
    [past] = [state for state in graph.get_state_history(config) if state.metadata["step"] == 1]
    graph.update_state(past.config, {"score": 1}, as_node="soft")
    assert undated(cli("history flows.py:saving --thread t").out)[-3:-1] == [
        "step 2  update  (branches from step 1)",
        "    score = 66",
    ]


def test_history_can_go_into_subgraphs(cli):
    cli("run flows.py:nested --db t.db --thread t")
    [(name, inner)] = (
        cli("history --db t.db --thread t --subgraphs --json").json["subgraphs"].items()
    )
    assert name.startswith("team:")
    assert [step["ran"] for step in inner["steps"][1:]] == [["hard", "soft"], ["report"]]
    assert "__wrote__" not in cli("history --db t.db --thread t --subgraphs").out


def test_pruning_keeps_a_pause_answerable_and_skips_a_running_thread(cli):
    def steps(thread, options=""):
        return cli(f"history --db t.db --thread {thread} --json {options}").json["steps"]

    for name in ("busy", "idle"):
        cli(f"run flows.py:asks --db t.db --thread {name}")
    with SqliteSaver("t.db") as saver:
        lease = run_sync(lambda: saver.acquire("busy"))
        assert "'busy' is running" in cli("threads --db t.db --prune 1").err
        assert "busy" in cli("history --db t.db --thread busy --prune 1").complaint
        run_sync(lambda: saver.release(lease, None))
    assert (len(steps("busy")), len(steps("idle")), len(steps("busy", "--prune 1"))) == (2, 1, 1)
    assert steps("idle")[0]["changes"]["score"] == {"set": 30}
    assert cli("run flows.py:asks --db t.db --thread idle --resume ok --json").json["score"] == 30


def test_mistakes_get_one_line_and_create_no_file(cli, project):
    cli("run flows.py:graph --db t.db --thread alice")
    for command, expected in {
        "threads": "Say where the threads are",
        "threads flows.py:graph": "Say where the threads are",
        "threads --db typo.db": "no file 'typo.db'",
        "threads --db t.db --status fialed": "Did you mean 'failed'?",
        "threads --db t.db --prune 0": "--prune",
        "history --db t.db": "--thread",
        "history --db t.db --thread alcie --prune 1": "Did you mean 'alice'?",
    }.items():
        assert expected in cli(command).complaint
    assert not (project / "typo.db").exists()


def test_the_history_of_an_entrypoint_shows_its_inputs_and_results(cli, project):
    (project / "adding.py").write_text(
        "from bsp_async import entrypoint\n"
        "@entrypoint()\n"
        "def add(n, previous=None):\n"
        "    return entrypoint.final(value='ok', save=n + (previous or 0)) if n else 'ok'\n"
    )
    for n in (2, 0):
        cli(f"run adding.py --db t.db --thread t --input {n}")
    lines = cli("history --db t.db --thread t").out.splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == [
        *("input = 2", "result = 'ok'", "saved = 2"),
        *("input = 0", "result = 'ok'"),
    ]
