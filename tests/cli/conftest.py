import json
import shlex
import shutil
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from bsp_async._cli import main


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def complaint(self):
        """The one line of a refusal."""
        assert self.code != 0 and self.out == ""
        [line] = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with `flows.py` in it. What is imported from there is forgotten after."""
    shutil.copy(Path(__file__).with_name("samples.py"), tmp_path / "flows.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delenv("BSP_ASYNC_TOKEN", raising=False)
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


@pytest.fixture
def cli(project, capfd):
    """Runs a command line in this process."""

    def run(line):
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            code = main(shlex.split(line))
        return Ended(code, *capfd.readouterr())

    return run
