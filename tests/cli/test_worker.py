"""`worker`, and what the other commands say of sleeps and deadlines."""

import signal
import subprocess
import sys
import time


def test_a_worker_wakes_a_saved_thread_and_stops_on_sigterm(cli):
    slept = cli("""run flows.py:naps --db t.db --thread t --input '{"answer": 0.01}'""")
    assert slept.code == 3
    assert "`bsp-async worker` wakes it" in slept.err
    assert cli("threads --db t.db --status sleeping --json").json[0]["thread_id"] == "t"
    assert "sleeps until" in cli("history --db t.db --thread t").out
    arguments = ["flows.py:naps", "--db", "t.db", "--context", '"given"', "--keep-checkpoints", "1"]
    command = [sys.executable, "-m", "bsp_async", "worker", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stderr.readline() == "Watching 'graph'.\n"
            deadline = time.monotonic() + 60
            history = "history --db t.db --thread t --json"
            while [step["ran"] for step in cli(history).json["steps"]] != [["nap"]]:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            worker.send_signal(signal.SIGTERM)
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert cli(history).json["steps"][0]["changes"]["log"] == {"set": ["given"]}


def test_a_run_that_is_not_saved_sleeps_in_the_command(cli):
    ended = cli("""run flows.py:naps --input '{"answer": 0.01}' --context 1 --json""")
    assert (ended.code, ended.json["log"]) == (0, [1])


def test_a_paused_run_shows_its_deadline(cli):
    ended = cli("run flows.py:hurries --db t.db --thread t --json")
    assert "Hire? (until " in ended.err
    assert ended.json["__interrupt__"][0]["expires_at"].endswith("Z")
    assert cli("run flows.py:hurries --db t.db --thread t --json").json["answer"] == "late"


def test_a_worker_refuses_to_start_with_one_line(cli):
    assert "--db threads.db" in cli("worker flows.py:naps").complaint
    assert "not a SQLite file" in cli("worker flows.py:naps --db flows.py").complaint
    assert "above 0" in cli("worker flows.py:naps --db t.db --delete-after -1").complaint
