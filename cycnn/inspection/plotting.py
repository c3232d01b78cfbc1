"""A profile as a figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cycnn.display import new_figure
from cycnn.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cycnn.inspection.profiling import StepTime

_MOST_BARS = 60


def plot_steps(steps: Sequence["StepTime"]) -> "Figure":
    """Two panels of bars, coloured by kernel. Of a long plan, only the slowest steps are drawn."""
    shown = sorted(sorted(range(len(steps)), key=lambda i: -steps[i].seconds)[:_MOST_BARS])
    figure = new_figure(9, 1.6 + 0.19 * len(shown))
    times, rates = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for number, kernel in enumerate(dict.fromkeys(steps[index].kernel for index in shown)):
        rows = {row: steps[i] for row, i in enumerate(shown) if steps[i].kernel == kernel}
        colour = f"C{number}"
        times.barh([*rows], [s.seconds * 1e3 for s in rows.values()], color=colour, label=kernel)
        rates.barh([*rows], [s.gflops for s in rows.values()], color=colour)
    labels = [f"{printable(steps[i].layer or steps[i].algorithm)[-48:]}  {i:3}" for i in shown]
    times.set_yticks(range(len(shown)), labels, fontsize=8, parse_math=False)
    times.set_ylim(len(shown), -1)
    for axes, unit in ((times, "ms"), (rates, "GFLOP/s")):
        axes.set(xlabel=unit, axisbelow=True)
        axes.tick_params(labeltop=True, left=False)
        axes.grid(axis="x", color="0.88")
    part = f", the slowest {len(shown)} shown" if len(shown) < len(steps) else ""
    figure.suptitle(f"{sum(s.seconds for s in steps) * 1e3:.3g} ms in {len(steps)} steps{part}")
    if shown:
        figure.legend(loc="outside lower center", ncols=8, frameon=False)
    return figure
