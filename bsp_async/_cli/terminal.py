"""The person at the keyboard: their answers to pauses, their Ctrl-C, and a clean stdout."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from typing import Any

from .._journal.answers import from_json
from .._types.control import Command, Interrupt
from ..tracing._text import brief, printable, tally
from .problems import Problem, say
from .threads import local_time
from .values import read_answer


class Unanswered(Exception):
    """Nobody is at a terminal, or they chose to leave the run paused."""


def _require_terminal() -> None:
    if sys.stdin is None or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Unanswered


def wording(question: Interrupt) -> str:
    text = question.value if isinstance(question.value, str) else brief(question.value)
    until = f" (until {local_time(question.expires_at)})" if question.expires_at else ""
    return "\n".join(map(printable, text.splitlines())) + until


def ask(questions: Sequence[Interrupt]) -> Command[Any] | None:
    """None if every answer came too late."""
    _require_terminal()
    answers = {question.id: _answer_to(question) for question in questions}
    for question in questions:
        if question.expires_at is not None and question.expires_at <= datetime.now(UTC):
            say(f"Too late for: {wording(question)}")
            del answers[question.id]
    return Command(resume=from_json(answers)) if answers else None


def _answer_to(question: Interrupt) -> Any:
    say(f"? {wording(question)}")
    if question.response_schema is not None:
        say(f"  It takes: {json.dumps(question.response_schema)}")
    while True:
        try:
            if text := _read_line("> "):
                return read_answer(text, question.response_schema)
            say("Type an answer, as text or JSON. Ctrl-D leaves the run paused.")
        except Problem as problem:
            say(str(problem))


def confirm_breakpoint(pending: Sequence[str]) -> None:
    _require_terminal()
    reply = _read_line(f"Breakpoint before {tally(pending)}. Continue? [Y/n] ")
    if reply.lower() not in ("", "y", "yes"):
        raise Unanswered


def _read_line(prompt: str) -> str:
    try:
        print(prompt, end="", file=sys.stderr, flush=True)  # `input` would put it on stdout
        if line := sys.stdin.readline():
            return str(line).strip()
        raise Unanswered
    except (Unanswered, KeyboardInterrupt):
        say("")
        raise


@contextmanager
def stopping_gently() -> Iterator[None]:
    """The first Ctrl-C or SIGTERM cancels the run, which cleans up. The second ends the process."""

    def first(*_: object) -> None:
        # The system's own handler, since Python's can miss a signal that comes as a wait begins.
        # It ends the process as a crash would, which a saved thread survives.
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        cursor = b"\x1b[?25h" if os.isatty(2) else b""  # the live line hid it
        # Not `print`: a signal may land while the lock of sys.stderr is held.
        os.write(2, cursor + b"\nStopping once the running nodes have. Ctrl-C again quits now.\n")
        raise KeyboardInterrupt

    before = {number: signal.signal(number, first) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Whatever nodes and their child processes print must not mix with the result."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
