"""Workers as processes of their own. Each prints "ready", and works until its input closes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import ROOT


def launch(module: str, *arguments: object) -> subprocess.Popen[str]:
    # DBOS would take a key for its hosted service from the environment.
    local = {name: value for name, value in os.environ.items() if not name.startswith("DBOS")}
    command = [sys.executable, "-um", f"benchmarks.long_runs.{module}", *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, cwd=ROOT, env=local, **pipes)


def kill(process: subprocess.Popen[str]) -> None:
    with process:
        if process.poll() is not None:
            raise RuntimeError("The worker ended before it was killed.")
        process.kill()


def hear(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout.readline()):
        raise RuntimeError("The worker ended without a word.")
    return line.strip()


@contextmanager
def working(module: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    with launch(module, *arguments) as process:
        try:
            hear(process)
            yield process
        finally:
            process.kill()
