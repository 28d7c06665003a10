"""`bsp-async run`"""

from __future__ import annotations

import os
import shlex
import sys
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from .._engine.ending import with_interrupts
from .._graph.definition import Definition
from .._graph.driver import Driver
from .._graph.history import Thread
from .._graph.options import RunOptions, read_options
from .._graph.sync import wait_for
from .._journal.answers import from_json
from .._types.control import INTERRUPT, Command, Interrupt, StateSnapshot
from .._types.observer import Observer
from ..tracing import Timeline
from ..tracing._text import tally
from . import terminal
from .problems import INTERRUPTED, PAUSED, Problem, report, say
from .progress import Progress
from .scratch import ScratchSaver
from .stores import find_thread, open_saver, outlives_process, unknown_thread
from .target import SWITCHED_COMMAND, load_graph
from .threads import local_time
from .values import as_input, print_json, read_answer, read_json


class Request(NamedTuple):
    target: str
    input: str | None
    db: str | None
    thread: str | None
    answer: str | None
    carries_on: bool
    context: str | None
    limit: int | None
    trace: Path | None
    patches: bool
    as_json: bool
    quiet: bool

    @property
    def resumes(self) -> bool:
        return self.carries_on or self.answer is not None


def run(request: Request) -> int:
    _check(request)
    given = {} if request.input is None else read_json("--input", request.input)
    context = None if request.context is None else read_json("--context", request.context)
    with terminal.stdout_to_stderr(), ExitStack() as stack:
        graph = load_graph(request.target)
        if request.input is not None:
            _check_input(graph, given)
            given = as_input(graph, given)
        if request.db is not None:
            saver = open_saver(request.db, graph, create=not request.resumes)
            graph = replace(graph, checkpointer=stack.enter_context(saver))
        elif graph.saver is None:
            graph = replace(graph, checkpointer=ScratchSaver())
        session = _Session(request, graph, context)
        code = session.run(session.first_input(given))
    if code in (0, PAUSED):
        (print_json if request.as_json else _print_result)(session.result)
    return code


def _check(request: Request) -> None:
    if request.resumes and request.input is not None:
        raise Problem("--input starts a run and --resume continues one. Give only one of them.")
    if request.resumes and request.thread is None:
        raise Problem("--resume needs --thread. `bsp-async threads` lists them.")
    if request.thread == "":
        raise Problem("--thread is empty. Name the thread, or leave the option out.")
    if [request.input, request.answer, request.context].count("-") > 1:
        raise Problem("Only one option can read stdin. Give the other as text or as @file.")
    if (trace := request.trace) is not None:  # before the run, which may be long or unrepeatable
        if trace.is_dir() or not os.access(trace if trace.exists() else trace.parent, os.W_OK):
            raise Problem(
                f"Cannot write {str(trace)!r}. Give --trace a file in a folder that exists."
            )
        if trace.exists() and trace.suffix.lower() not in (".html", ".htm"):
            raise Problem(
                f"--trace would overwrite {str(trace)!r}. Give it a name ending in .html."
            )


def _check_input(graph: Definition, given: Any) -> None:
    channels = graph.program.channels
    if given is None or not (channels.is_root or isinstance(given, dict)):
        field = next(iter(channels.input.fields), "field")
        raise Problem(f'--input must be a JSON object of state fields, as in {{"{field}": ...}}.')


class _Session:
    """One thread, run until it ends or until nobody is there to answer it."""

    result: Any = None
    _status = ""  # of the last run
    _has_begun = False

    def __init__(self, request: Request, graph: Definition, context: Any) -> None:
        assert graph.saver is not None
        self._request, self._graph, self._saver = request, graph, graph.saver
        self._is_kept = outlives_process(self._saver)
        bound = graph.config.get("configurable", {}).get("thread_id")
        self._thread = request.thread or (os.urandom(4).hex() if bound is None else str(bound))
        self._config = {
            "configurable": {"thread_id": self._thread},
            "recursion_limit": request.limit,
        }
        self._progress = None if request.quiet else Progress()
        self._timeline = Timeline(patches=request.patches) if request.trace else None
        observers: list[Observer | None] = [self._progress, self._timeline]
        self._options: RunOptions = {
            "context": context,
            "observers": [observer for observer in observers if observer is not None],
            "durability": "exit" if isinstance(self._saver, ScratchSaver) else "sync",
        }

    def first_input(self, given: Any) -> Any:
        request = self._request
        if not self._is_kept:
            if request.resumes:
                raise Problem("--resume needs the --db in which the thread was saved.")
            return given
        if request.thread is None:
            say(f"thread {self._thread}")
        thread = find_thread(self._saver, self._thread)
        if thread is None and request.resumes:
            raise unknown_thread(self._saver, self._thread)
        if thread is None or request.input is not None:
            return given
        if thread.status == "done":
            raise Problem(f"Thread {self._thread!r} has finished. To run it again, give --input.")
        if request.answer is None:
            return None
        return Command(resume=from_json(self._read(request.answer)))

    def _read(self, answer: str) -> Any:
        if answer == "-" or answer.startswith("@"):
            return read_json("--resume", answer)
        questions = self._state().interrupts
        return read_answer(answer, questions[0].response_schema if len(questions) == 1 else None)

    def run(self, given: Any) -> int:
        try:
            return self._converse(given)
        except KeyboardInterrupt:
            say(f"Stopped. {self._how_to_go_on('--resume')}")
            return INTERRUPTED
        except Exception as error:
            code = report(error)
            if self._is_kept and self._has_begun and self._status in ("failed", "stopped"):
                say(self._how_to_go_on("--resume"))
            return code
        finally:
            self._save_trace()

    def _converse(self, given: Any) -> int:
        self._invoke(given)
        while self._status in ("interrupted", "sleeping"):
            state = self._state()
            if self._status == "sleeping":
                if not self._sleep_until((state.metadata or {})["wakes_at"]):
                    return PAUSED
                continue
            try:
                self._go_on(state.interrupts, state.next)
            except terminal.Unanswered:
                return self._leave_paused(state.interrupts, state.next)
        return 0

    def _sleep_until(self, due: datetime) -> bool:
        """Only if the thread dies with this process. Otherwise a worker can wake it."""
        say(f"Sleeping until {local_time(due)}.")
        if self._is_kept:
            say(f"`bsp-async worker` wakes it then. {self._how_to_go_on('--resume')}")
            return False
        time.sleep(max(due.timestamp() - time.time(), 0))
        self._invoke(None)
        return True

    def _go_on(self, questions: tuple[Interrupt, ...], pending: tuple[str, ...]) -> None:
        if not questions:
            terminal.confirm_breakpoint(pending)
        given = terminal.ask(questions) if questions else None
        try:
            self._invoke(given)
        except Exception as error:
            if self._status != "interrupted":
                raise
            report(error)  # the answer did not fit its schema, and the question is still open

    def _invoke(self, given: Any) -> None:
        self._status = ""
        with self._progress.live() if self._progress else nullcontext(), terminal.stopping_gently():
            # Not anyio.run: a client that a node bound to its loop must still work after a pause.
            self.result = wait_for(partial(self._drive, given))

    async def _drive(self, given: Any) -> Any:
        driver = Driver(self._graph, given, read_options(self._graph, self._config, self._options))
        await driver.join()
        ending = driver.ending()
        self._status, self._has_begun = ending.status, self._has_begun or driver.has_begun
        return driver.result_of(ending)

    def _state(self) -> StateSnapshot:
        return anyio.run(Thread(self._graph, self._config).state)

    def _leave_paused(self, questions: tuple[Interrupt, ...], pending: tuple[str, ...]) -> int:
        if not questions:
            self.result = with_interrupts(self.result, [])
            say(f"Paused at a breakpoint before {tally(pending)}. {self._how_to_go_on('--resume')}")
            return PAUSED
        for question in questions:
            label = f" ({question.id})" if len(questions) > 1 else ""
            say(f"Paused{label}: {terminal.wording(question)}")
        answer = "ANSWER" if len(questions) == 1 else """'{"ID": ANSWER, ...}'"""
        say(self._how_to_go_on(f"--resume {answer}"))
        return PAUSED

    def _how_to_go_on(self, option: str) -> str:
        if not self._is_kept:
            return "Nothing was saved. With --db threads.db, a run can be continued later."
        request = self._request
        command = "bsp-async" if self._graph.adapt is None else SWITCHED_COMMAND
        words = [*command.split(), "run", request.target]
        if request.db is not None:  # a URL may hold a password
            words += ["--db", "URL" if "://" in request.db else request.db]
        words += ["--thread", self._thread]
        if request.context is not None:
            words += ["--context", request.context if request.context.startswith("@") else "JSON"]
        return f"To continue: {shlex.join(words)} {option}"

    def _save_trace(self) -> None:
        if self._timeline is None or (path := self._request.trace) is None:
            return
        try:
            self._timeline.save(path)
        except OSError as error:  # the result is still worth printing
            say(f"warning: Cannot write {str(path)!r}: {error.strerror}.")
        else:
            if not self._request.quiet:
                say(f"Timeline saved to {path}")


def _print_result(result: Any) -> None:
    from rich.console import Console
    from rich.pretty import Pretty

    if isinstance(result, dict):  # the questions went to stderr
        result = {key: value for key, value in result.items() if key != INTERRUPT}
    Console(file=sys.stdout, soft_wrap=True).print(Pretty(result, overflow="ignore"), crop=False)
