"""Kills a worker again and again, and checks what it leaves behind."""

import asyncio
import random
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.crashes import worker
from benchmarks.harness import ROOT
from bsp_async import StateSnapshot
from bsp_async.checkpoint import InMemorySaver

_MOST_LINES = 45  # about what one thread prints
_LONGEST_DELAY = 0.015


@dataclass
class Report:
    kills: int = 0
    threads: int = 0
    tasks: int = 0
    reruns: int = 0
    broken_states: list[str] = field(default_factory=list)
    wrong_results: list[str] = field(default_factory=list)
    needless_reruns: list[str] = field(default_factory=list)


def _place(task: str) -> tuple[int, int]:
    lap, name = task.split(".")
    return int(lap), worker.STAGES[name.rstrip("0123456789")]


def _outline(history: list[StateSnapshot]) -> list[tuple[object, ...]]:
    return [(entry.metadata["step"], entry.values, entry.next) for entry in reversed(history)]


class Trial:
    def __init__(self, address: str, prefix: str = "crash-") -> None:
        self.address, self.prefix, self.report = address, prefix, Report()
        self.ran: dict[str, list[str]] = defaultdict(list)
        self.safe: dict[str, set[str]] = defaultdict(set)  # tasks that must never run again
        calm = worker.build(InMemorySaver())
        asyncio.run(worker.finish(calm, "calm"))
        self.expected = _outline(list(calm.get_state_history({"thread_id": "calm"})))

    def run(self, kills: int) -> Report:
        number = 0
        with worker.open_saver(self.address) as saver:
            graph = worker.build(saver, self._note)
            for _ in range(kills):
                for event, thread, task in self._kill_a_worker(number):
                    number = int(thread.removeprefix(self.prefix))
                    self._note(event, thread, task)
                self._inspect(graph, f"{self.prefix}{number}")
                self.report.kills += 1
            asyncio.run(worker.finish(graph, f"{self.prefix}{number}"))
            for thread in self.ran:
                if _outline(list(graph.get_state_history({"thread_id": thread}))) != self.expected:
                    self.report.wrong_results.append(thread)
        self.report.threads = len(self.ran)
        self.report.tasks = sum(len(set(tasks)) for tasks in self.ran.values())
        self.report.reruns = sum(map(len, self.ran.values())) - self.report.tasks
        return self.report

    def _kill_a_worker(self, number: int) -> list[list[str]]:
        command = [sys.executable, "-m", worker.__name__, self.address, self.prefix, str(number)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
            # By progress and not by the clock, or a slow machine's workers would die starting up.
            lines = [process.stdout.readline() for _ in range(random.randint(1, _MOST_LINES))]
            time.sleep(random.uniform(0, _LONGEST_DELAY))
            if process.poll() is not None:
                raise RuntimeError("The worker ended before it was killed.")
            process.kill()
            return [line.split() for line in [*lines, *process.stdout]]

    def _note(self, event: str, thread: str, task: str) -> None:
        """Judge by what the worker printed, and not only by what the store says of itself."""
        ran, safe = self.ran[thread], self.safe[thread]
        if event == "ran":
            if task in safe:
                self.report.needless_reruns.append(f"{thread} {task}")
            safe.update(earlier for earlier in ran if _place(earlier) < _place(task))
            if task.endswith("second"):
                safe.add(task.replace("second", "first"))
            ran.append(task)
        elif event == "streamed" and f"{_place(task)[0]}.slow" not in ran:
            safe.add(task)  # it had finished while a sibling was still at work

    def _inspect(self, graph, thread: str) -> None:
        """Every checkpoint is one of the undisturbed run's, and the newest adds whole tasks."""
        history = list(graph.get_state_history({"thread_id": thread}))
        if not history:
            return
        *older, (step, values, _) = _outline(history)
        committed, final = self.expected[step + 1][1]["log"], self.expected[-1][1]["log"]
        if (
            older != self.expected[: step + 1]
            or values["log"][: len(committed)] != committed
            or values["log"] != [entry for entry in final if entry in values["log"]]
            or history[0].status not in ("stopped", "interrupted", "done")
        ):
            self.report.broken_states.append(f"{thread} at step {step}")
        self.safe[thread].update(task for task, _ in values["log"])
