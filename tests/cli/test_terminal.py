"""The command as a process of its own on a real pty, where Ctrl-C is a keystroke."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")

# Only a session's controlling terminal turns Ctrl-C into SIGINT.
_ON_TERMINAL = (
    "import fcntl, runpy, signal, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    "signal.signal(signal.SIGINT, signal.default_int_handler);"  # a background job ignores it
    "runpy.run_module('bsp_async', run_name='__main__')"
)
CTRL_C, CTRL_D = "\x03", "\x04"


class Terminal:
    def __init__(self, line, result):
        self.keyboard, device = os.openpty()
        self.result, self.screen, self._read = result, "", 0
        self._deadline = time.monotonic() + 60
        self.process = subprocess.Popen(
            [sys.executable, "-c", _ON_TERMINAL, *shlex.split(line)],
            stdin=device,
            stdout=result,
            stderr=device,
            start_new_session=True,
            env={**os.environ, "TERM": "xterm"},
        )
        os.close(device)

    def _more(self):
        left = self._deadline - time.monotonic()
        assert left > 0 and select.select([self.keyboard], [], [], left)[0], self.screen[-2000:]
        try:
            data = os.read(self.keyboard, 4096)
        except OSError:
            return False
        self.screen += data.decode(errors="replace")
        return bool(data)

    def after(self, text, keys=""):
        while text not in self.screen[self._read :]:
            assert self._more(), f"{text!r} never came: {self.screen}"
        self._read = self.screen.index(text, self._read) + len(text)
        os.write(self.keyboard, keys.encode())

    def ending(self):
        while self._more():
            pass
        assert "Traceback" not in self.screen
        code = self.process.wait()
        self.result.seek(0)
        return code, json.loads(self.result.read() or "null")


@pytest.fixture
def terminal(project):
    started = []
    with open(project / "stdout", "w+") as result:

        def start(line):
            started.append(Terminal(line, result))
            return started[-1]

        yield start
    for one in started:
        one.process.kill()
        one.process.wait()
        os.close(one.keyboard)


def test_a_pause_is_asked_about_until_the_answer_fits(terminal):
    session = terminal("run flows.py:asks_number --json")
    session.after("? Salary?")
    session.after("> ", "\n")
    session.after("Type an answer", "{oops\n")
    session.after("not valid JSON", "lots\n")
    session.after("error: ")
    session.after("> ", "70\n")
    code, result = session.ending()
    assert (code, result["answer"]) == (0, 70)


def test_an_unsaveable_object_is_still_there_after_the_answer(terminal):
    session = terminal("run flows.py:holds_a_lock --json")
    session.after("? Go?", "是的\n")
    assert session.ending()[1]["answer"] == ["是的", False]


def test_an_answer_past_its_deadline_gives_way_to_the_default(terminal):
    session = terminal("run flows.py:hurries --json")
    session.after("? Hire? (until ", "yes\n")
    session.after("Too late")
    assert session.ending()[1]["answer"] == "late"


def test_a_breakpoint_waits_for_enter(terminal):
    session = terminal("run flows.py:gated --json")
    session.after("Breakpoint before report", "\n")
    assert session.ending()[1]["log"] == ["hard", "soft", "report"]


@pytest.mark.parametrize(("key", "code"), [(CTRL_D, 3), (CTRL_C, 130)])
def test_leaving_the_prompt_leaves_the_thread_paused(terminal, cli, key, code):
    session = terminal("run flows.py:asks --db t.db --thread t --json")
    session.after("? Hire?")
    session.after("> ", key + "\n")  # Enter wakes a read that began just after the signal
    assert session.ending()[0] == code
    assert cli("run flows.py:asks --db t.db --thread t --resume no --json").json["answer"] == "no"


def test_ctrl_c_cleans_up_and_leaves_a_resumable_thread(terminal, cli, project):
    session = terminal("run flows.py:hanging --db t.db --thread t --trace out.html")
    session.after("hanging")
    session.after("0/1 done, waiting for hangs", CTRL_C)
    session.after("cleaned up")
    session.after("To continue: bsp-async run flows.py:hanging --db t.db --thread t --resume")
    assert session.ending() == (130, None)
    assert '"status":"cancelled"' in (project / "out.html").read_text()
    (project / "mended").touch()
    resumed = cli("run flows.py:hanging --db t.db --thread t --resume --json")
    assert resumed.json["log"] == ["soft", "ended"]


def test_a_second_ctrl_c_does_not_wait_for_a_stuck_thread(terminal, cli, project):
    session = terminal("run flows.py:blocking --db t.db --thread t")
    session.after("hanging")
    session.after("waiting for blocks", CTRL_C)
    session.after("Ctrl-C again", CTRL_C)
    assert session.ending() == (-signal.SIGINT, None)
    (project / "mended").touch()
    if sys.platform == "linux":  # elsewhere the dead run's lease must lapse first
        assert cli("run flows.py:blocking --db t.db --thread t --json").json["log"] == [
            "soft",
            "ended",
        ]
