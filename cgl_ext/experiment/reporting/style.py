"""How figures look: each strategy's colour, and the parts that all kinds of figure share."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cgl_ext.experiment.reporting.grouping import Entry

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "savefig.dpi": 200,
    "text.parse_math": False,  # Names are text, whatever they contain.
}

# Built-in strategies look the same in every report, so that a paper can combine several.
_COLOURS = {
    **{"bare": "#8c8c8c", "joint": "#000000", "ergnn": "#1f77b4", "metaclgraph": "#d62728"},
    **{"analytic": "#2ca02c", "gem": "#ff7f0e", "twp": "#9467bd", "ewc": "#8c564b"},
    **{"mas": "#e377c2", "lwf": "#bcbd22", "tem": "#17becf", "stacked": "#00594c"},
    **{"cat": "#e6b000", "puma": "#b0006d", "delome": "#1b1f8a", "ssm": "#6b7a00"},
}
_MARKERS = "os^DvPX"  # They tell lines apart in grey print too.
_DASHES = ("-", "--", ":", "-.")


class Palette:
    """One colour and marker for each strategy. With SSRM, it is paler and dashed."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._colours = dict(_COLOURS)
        spare = itertools.cycle([4, 13, 9, 18, 2, 6, 15, 11, 16, 8, 0, 12])
        for entry in entries:
            if (base := entry["strategy"].removesuffix("+ssrm")) not in self._colours:
                self._colours[base] = to_hex(colormaps["tab20b"](next(spare)))

    def colour(self, strategy: str) -> str:
        """The strategy's colour."""
        base = strategy.removesuffix("+ssrm")
        paleness = 0.0 if base == strategy else 0.45
        red, green, blue = (part + paleness * (1 - part) for part in to_rgb(self._colours[base]))
        return to_hex((red, green, blue))

    def lines(self, strategies: Sequence[str]) -> list[dict[str, Any]]:
        """A style for each line of a figure. Lines of one strategy differ in dashes and markers."""
        styles = []
        for at, strategy in enumerate(strategies):
            base, earlier = strategy.removesuffix("+ssrm"), strategies[:at].count(strategy)
            marker = [*self._colours].index(base) + 3 * (base != strategy) + earlier
            dashes = _DASHES[(earlier + (base != strategy)) % len(_DASHES)]
            shape = _MARKERS[marker % len(_MARKERS)]
            styles.append({"color": self.colour(strategy), "marker": shape, "linestyle": dashes})
        return styles


def titled(title: str, width: float, height: float) -> Figure:
    """An empty figure of that size in inches."""
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(13 * width)))
    return figure


def panels(title: str, *quantities: str) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each quantity."""
    figure = titled(title, 1 + 3 * len(quantities), 2.8)
    for index, quantity in enumerate(quantities):
        axes = figure.add_subplot(1, len(quantities), index + 1, ylabel=quantity, axisbelow=True)
        axes.grid(axis="y", color="0.92")
    return figure, figure.axes


def with_legend(figure: Figure, artists: Sequence[Any] = ()) -> Figure:
    """Add a legend below the panels, by default of what the first one shows."""
    first = figure.axes[0]  # Its own list of handles would skip names with a leading underscore.
    drawn: list[Any] = [*(artists or first.containers or first.lines)]
    artists = [artist for artist in drawn if artist.get_label() != "_nolegend_"]
    labels = [str(artist.get_label()) for artist in artists]
    columns = max(int(figure.get_figwidth() / (0.7 + 0.065 * max(map(len, labels)))), 1)
    rows = math.ceil(len(labels) / columns)
    figure.legend(artists, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
    figure.set_figheight(figure.get_figheight() + 0.17 * rows)
    return figure


def task_axis(axes: Axes, label: str) -> None:
    """Make the horizontal axis count tasks."""
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.set_xlabel(label)


def band(axes: Axes, x: ArrayLike, by_seed: ArrayLike, **style: Any) -> np.ndarray:
    """Draw the mean over seeds within one standard deviation, and return it."""
    rows = np.asarray(by_seed)
    mean, spread = rows.mean(axis=0), rows.std(axis=0, ddof=min(len(rows) - 1, 1))
    axes.plot(x, mean, **{"markevery": math.ceil(len(mean) / 12), **style})
    colour = style["color"]
    axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
    return mean
