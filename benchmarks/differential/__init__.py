"""Random graphs on bsp_async and on LangGraph: results, stream chunks and histories must match.

python -m benchmarks.differential --graphs 5000 [--switch]
"""

import asyncio
from collections import Counter
from contextvars import copy_context

from benchmarks.differential.clock import JumpingLoop
from benchmarks.differential.engines import SWITCHED
from benchmarks.differential.script import Mismatch, Script


def check(seed: int, *, switched: bool = False) -> Counter[str]:
    """LangGraph now and then loses one of two parallel `Command.PARENT` updates. So a mismatch
    gets a second run, which counts only if bsp_async showed exactly what it did in the first.
    """
    context = copy_context()
    context.run(SWITCHED.set, switched)
    return context.run(_check, seed)


def _check(seed: int) -> Counter[str]:
    first, second = Script(seed), Script(seed)
    try:
        return _run(first)
    except Mismatch:
        tally = _run(second)
        if second.ours_showed[: len(first.ours_showed)] != first.ours_showed:
            raise
        return tally + Counter({"graphs on which LangGraph disagreed with itself": 1})


def _run(script: Script) -> Counter[str]:
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(script.run())


def compare(seeds: range, *, switched: bool = False) -> None:
    tally: Counter[str] = Counter()
    failed = 0
    for seed in seeds:
        try:
            tally += check(seed, switched=switched)
        except Mismatch as mismatch:
            print(mismatch, end="\n\n", flush=True)
            failed += 1
    print("| Compared | Count |\n|---|---:|")
    for name, count in [("graphs", len(seeds)), *sorted(tally.items()), ("mismatches", failed)]:
        print(f"| {name} | {count:,} |")
    print(f"\nTarget: no mismatch, {'missed' if failed else 'met'}.\n")
    if failed:
        raise SystemExit(1)


def main(quick: bool) -> None:
    compare(range(10 if quick else 400))
