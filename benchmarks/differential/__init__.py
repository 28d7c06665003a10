"""Random graphs on bsp_async and on LangGraph: results, stream chunks and histories must match.

python -m benchmarks.differential --graphs 5000
"""

import asyncio
from collections import Counter

from benchmarks.differential.clock import JumpingLoop
from benchmarks.differential.script import Mismatch, Script


def check(seed: int) -> Counter[str]:
    """LangGraph now and then loses one of two parallel `Command.PARENT` updates. So a mismatch
    gets a second run, which counts only if bsp_async showed exactly what it did in the first.
    """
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


def compare(seeds: range) -> None:
    tally: Counter[str] = Counter()
    failed = 0
    for seed in seeds:
        try:
            tally += check(seed)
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
