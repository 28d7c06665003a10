"""The latency distributions, drawn so that their tails show."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.harness import LANGGRAPH, OURS
from benchmarks.tail.load import Measured

_COLOURS = {OURS: "#1565c0", LANGGRAPH: "#d95f02"}
_PERCENTILES = {1: "p0", 0.5: "p50", 0.1: "p90", 0.01: "p99", 0.001: "p99.9"}


def draw(panels: Mapping[str, Mapping[str, Measured]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, (title, measured) in zip(
        figure.subplots(1, len(panels)), panels.items(), strict=True
    ):
        count = len(measured[OURS].latencies)
        slower = [1 - rank / count for rank in range(count)]  # the share at or beyond each run
        for name, colour in _COLOURS.items():
            milliseconds = sorted(seconds * 1000 for seconds in measured[name].latencies)
            axes.plot(slower, milliseconds, color=colour, linewidth=2, label=name)
        ticks = {share: label for share, label in _PERCENTILES.items() if share * count >= 1}
        axes.set(
            title=title, xscale="log", xlim=(1, 1 / count), xlabel=f"percentile of {count:,} runs"
        )
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("latency (ms)")
    figure.axes[0].legend(frameon=False, loc="center left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
