import argparse

from benchmarks.differential import compare

parser = argparse.ArgumentParser(prog="python -m benchmarks.differential")
parser.add_argument("--graphs", type=int, default=5000, help="how many (default: 5000)")
parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
parser.add_argument("--switch", action="store_true", help="LangGraph's programs, under the switch")
arguments = parser.parse_args()
compare(range(arguments.first, arguments.first + arguments.graphs), switched=arguments.switch)
