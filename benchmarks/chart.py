"""Saved benchmark results as a picture."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.summary import ratios, run_grid, times


def draw_ratios(axes, rows):
    for at, row in enumerate(rows):
        values = list(row.by_case.values())
        heights = at + np.linspace(-0.22, 0.22, len(values) + 2)[1:-1]
        (case,) = axes.plot(values, heights, ".", color="tab:blue", alpha=0.45)
        (mean,) = axes.plot(row.mean, at, "D", color="black", markersize=6)
        (target,) = axes.plot([row.target or np.nan] * 2, [at - 0.4, at + 0.4], color="tab:red")
    labels = [f"{r.work}{f' / {r.peer}' if r.peer else ''}: {times(r.mean)}" for r in rows]
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.set(xscale="log", xlabel="times faster than the peer", ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), labels)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    names, place = ["a case", "geometric mean", "target"], {"loc": (0, 1.01), "frameon": False}
    axes.legend([case, mean, target], names, ncols=3, **place)


def draw_runs(axes, grid, columns):
    values = np.array([[cells.get(c, np.nan) for c in columns] for cells in grid.values()])
    axes.imshow(values, cmap="Blues", norm=LogNorm(1, 100), aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text, colour = "" if np.isnan(value) else times(value), "white" if value > 20 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(columns)), [c.replace(", ", "\n") for c in columns], fontsize=9)
    axes.set_yticks(range(len(grid)), grid)
    axes.set_title("Whole runs: times faster than careful plain PyTorch", loc="left", fontsize=11)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(cases, path):
    """Writes the chart, if any case has a peer."""
    rows, (grid, columns) = ratios(cases), run_grid(cases)
    if not rows:
        return
    heights = [0.34 * len(rows) + 1.2] + ([0.28 * len(grid) + 0.9] if grid else [])
    figure = Figure((9, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    figure.suptitle(cases[0]["machine"]["name"], fontsize=10)
    draw_ratios(panels[0].subplots(), rows)
    if grid:
        draw_runs(panels[1].subplots(), grid, columns)
    figure.savefig(path, dpi=130)
