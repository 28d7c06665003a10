"""A type checker sees a graph's state, so it can check the nodes' signatures."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

PROGRAM = """
from dataclasses import dataclass
from typing import Literal, TypedDict

from bsp_async import START, Command, Runtime, StateGraph, StreamWriter

class State(TypedDict):
    text: str
    score: int

class Part(TypedDict):
    text: str

class Other(TypedDict):
    price: float

@dataclass
class Record:
    text: str

def plain(state: State) -> dict[str, int]: return {}
def partial(state: Part) -> None: ...
async def extras(state: State, runtime: Runtime[Record], writer: StreamWriter) -> None: ...
def jumps(state: State) -> Command[Literal["plain"]]: return Command(goto="plain")
def other(state: Other) -> None: ...
def record(state: Record) -> None: ...

builder = StateGraph(State, Record)
builder.add_node(plain).add_node(partial).add_node("extras", extras).add_node(jumps, join="all")
builder.add_node(other, input_schema=Other).add_node("lambda", lambda state: {"score": 1})
builder.add_node("sub", StateGraph(Record).add_node(record).compile())
builder.add_sequence([plain, ("extras", extras)])
builder.add_edge(START, "plain").compile().invoke({"text": ""}, stream_mode=["values"])

builder.add_node(other)  # flagged
builder.add_node("record", record)  # flagged
builder.add_node("other", other, input_schema=Part)  # flagged
builder.add_sequence([other])  # flagged
builder.add_node(plain, join="both")  # flagged
builder.add_node(plain, defered=True)  # flagged
builder.compile().invoke({}, stream_mode="update")  # flagged
"""


def test_mypy_flags_a_node_with_the_wrong_state_and_passes_the_examples(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    examples = ["scoring", "uneven_join", "review_loop", "map_reduce"]
    options = ["--config-file=", "--check-untyped-defs", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, "--cache-dir=.mypy_cache/users"]
    files = [str(program), *(f"examples/{name}.py" for name in examples)]
    done = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True)
    errors = set(re.findall(r"(\w+)\.py:(\d+): error", done.stdout))
    lines = enumerate(PROGRAM.splitlines(), 1)
    flagged = {("program", str(number)) for number, line in lines if line.endswith("# flagged")}
    assert errors == flagged, done.stdout + done.stderr
