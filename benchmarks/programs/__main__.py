import argparse
import sys

from benchmarks.programs import PROGRAMS, ProgramFailed, compare

parser = argparse.ArgumentParser(
    prog="python -m benchmarks.programs", epilog="It needs: pip install -e '.[programs]'"
)
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"PROGRAM or PROGRAM:SCENARIO, of {PROGRAMS}"
)
parser.add_argument(
    "--control", action="store_true", help="compare LangGraph with itself, to find what is chance"
)
arguments = parser.parse_args()
chosen = [name.split(":") for name in arguments.names or PROGRAMS]
if unknown := [program for program, *_ in chosen if program not in PROGRAMS]:
    parser.error(f"there is no program {unknown[0]!r}. Choose from {', '.join(PROGRAMS)}.")

matching = 0
for program, *scenarios in chosen:
    try:
        runs = compare(program, scenarios, "langgraph" if arguments.control else "bsp_async")
    except ProgramFailed as error:
        print(error, flush=True)
        continue
    differing = {title: lines for title, lines in runs.items() if lines}
    for title, lines in differing.items():
        print(f"== {program}:{title}", *lines, sep="\n")
    every, bad = ({title.split()[0] for title in titles} for titles in (runs, differing))
    print(
        f"{program}: {len(every - bad)} of {len(every)} scenarios match "
        f"({len(runs) - len(differing)} of {len(runs)} runs)",
        flush=True,
    )
    matching += not differing
print(f"{matching} of {len(chosen)} programs match")
sys.exit(matching < len(chosen))
