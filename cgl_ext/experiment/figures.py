"""The kinds of figure in the two papers. Each function yields titled figures, or none."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cgl_ext.experiment.grouping import (
    Entry,
    assignments,
    by_protocol,
    distinctions,
    grouped,
    spelled,
    varying,
)

Figures = Iterator[tuple[str, Figure]]

STYLE: dict[Any, Any] = {
    # Markers tell lines apart in grey print too; with the colours they give 70 styles.
    "axes.prop_cycle": cycler(color=list(TABLEAU_COLORS) * 7, marker=list("os^DvPX") * 10),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
    "text.parse_math": False,  # names are text, whatever they contain
}


def matrices(entries: Sequence[Entry]) -> Figures:
    """The mean accuracy matrix of each strategy."""
    for title, group in by_protocol(entries).items():
        rows = math.ceil(len(group) / 5)
        columns = math.ceil(len(group) / rows)
        figure = _figure(title, max(1.9 * columns + 0.9, 4), 1.9 * rows + 0.6)
        for index, (entry, label) in enumerate(zip(group, _labels(group), strict=True)):
            tasks = len(entry["runs"][0]["matrix"])
            mean = np.full((tasks, tasks), np.nan)
            flat = [np.concatenate(run["matrix"]) for run in entry["runs"]]
            mean[np.tril_indices(tasks)] = np.mean(flat, axis=0)
            axes = figure.add_subplot(rows, columns, index + 1, title=label.replace(" ", "\n"))
            edge = tasks + 0.5
            image = axes.imshow(mean, vmin=0, vmax=100, extent=(0.5, edge, edge, 0.5))
            image.set_interpolation("none")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.set_xlabel("tested on task" if index + columns >= len(group) else "")
            axes.set_ylabel("" if index % columns else "after task")
        figure.colorbar(image, ax=figure.axes, label="accuracy (%)", shrink=0.8, aspect=15 * rows)
        yield title, figure


def curves(entries: Sequence[Entry]) -> Figures:
    """APS and AFS."""
    for title, group in by_protocol(entries).items():
        figure, panels = _panels(title, "average performance (%)", "average forgetting (%)")
        for axes, name in zip(panels, ("aps", "afs"), strict=True):
            for entry, label in zip(group, _labels(group), strict=True):
                values = [run[name] for run in entry["runs"]]
                _band(axes, np.arange(len(values[0])) + 1, *_over_seeds(values), label)
            _task_axis(axes, "tasks learned")
        yield title, _with_legend(figure)


def edges(entries: Sequence[Entry]) -> Figures:
    """AP and AF of each strategy under each edge policy."""
    for title, group in by_protocol(entries, edges=False).items():
        policies = _by_edges(group)
        if len(policies) < 2:
            continue
        labels = {policy: _labels(members) for policy, members in policies.items()}
        names = list(dict.fromkeys(label for some in labels.values() for label in some))
        figure, panels = _panels(title, "AP (%)", "AF (%)")
        width = 0.8 / len(policies)
        for axes, name in zip(panels, ("ap", "af"), strict=True):
            for slot, (policy, members) in enumerate(policies.items()):
                axes.bar(
                    [names.index(label) - 0.4 + (slot + 0.5) * width for label in labels[policy]],
                    [entry[name] for entry in members],
                    width,
                    yerr=[entry[f"{name}_std"] for entry in members],
                    error_kw={"linewidth": 0.8, "marker": ""},
                    label=f"{policy} edges",
                )
            axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
        yield title, _with_legend(figure)


def shift(entries: Sequence[Entry]) -> Figures:
    """The first task's accuracy as batches arrive and are learned, and what arrivals alone do."""
    measured = [entry for entry in entries if entry["runs"][0].get("shift")]
    for title, group in by_protocol(measured, edges=False).items():
        policies = _by_edges(group)
        if "evolving" not in policies:
            continue
        if len(group) > 6:  # too many lines to add those without a shift for contrast
            policies = {"evolving": policies["evolving"]}
        lines = [
            (entry, f"{label} ({policy})" if len(policies) > 1 else label)
            for policy, members in policies.items()
            for entry, label in zip(members, _labels(members), strict=True)
        ]
        figure, (course, drop, moved) = _panels(
            title if len(policies) > 1 else f"{title}, evolving edges",
            *("accuracy on task 1 (%)", "drop on arrival (points)", "MMD² of old nodes"),
        )
        for entry, label in lines:
            runs = entry["runs"]
            tasks = np.arange(len(runs[0]["matrix"])) + 1
            accuracy = np.empty((len(runs), 2 * len(tasks) - 1))
            accuracy[:, ::2] = [[row[0] for row in run["matrix"]] for run in runs]
            accuracy[:, 1::2] = [[step["accuracy"] for step in run["shift"]] for run in runs]
            steps = np.arange(accuracy.shape[1]) / 2 + 1
            mean, spread = _over_seeds(accuracy)
            color = _band(course, steps, mean, spread, label, markevery=2)
            course.scatter(steps[1::2], mean[1::2], 14, "white", edgecolors=color, zorder=3)
            for axes, name in ((drop, "drop"), (moved, "mmd")):
                values = [[step[name] for step in run["shift"]] for run in runs]
                _band(axes, tasks[1:], *_over_seeds(values), label)
        _task_axis(course, "task (hollow: arrived, not yet learned)")
        for axes in (drop, moved):
            _task_axis(axes, "arriving task")
        yield title, _with_legend(figure)


def ssrm_weights(entries: Sequence[Entry]) -> Figures:
    """Validation AP against each of SSRM's weights, with a line for each value of the other."""
    weights = ("shift_weight", "task_weight")
    for title, group in by_protocol(entries).items():
        lines = {name: _profiles(group, name, free=weights) for name in weights}
        if drawn := [name for name in weights if lines[name]]:
            figure, panels = _panels(title, *["validation AP (%)"] * len(drawn))
            for axes, name in zip(panels, drawn, strict=True):
                _plot_profiles(axes, lines[name], name, "val_ap")
                axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22))
            figure.set_figheight(2.8 + 0.17 * max(map(len, lines.values())))
            yield title, figure


def budget(entries: Sequence[Entry]) -> Figures:
    """Validation AP and AF against the size of the replay buffer."""
    for title, group in by_protocol(entries).items():
        if lines := _profiles(group, "budget", free=("budget",)):
            figure, panels = _panels(title, "validation AP (%)", "validation AF (%)")
            for axes, name in zip(panels, ("val_ap", "val_af"), strict=True):
                _plot_profiles(axes, lines, "budget", name)
                axes.set_xlabel("budget (nodes a class)")
            yield title, _with_legend(figure)


# Each kind's function, and what results must hold for it.
KINDS: dict[str, tuple[Callable[[Sequence[Entry]], Figures], str]] = {
    "matrices": (matrices, "a run"),
    "curves": (curves, "a run"),
    "edges": (edges, "several edge policies, such as --edges evolving,isolated"),
    "shift": (shift, "evolving edges and two tasks or more"),
    "ssrm-weights": (ssrm_weights, "+ssrm with several values of shift_weight or task_weight"),
    "budget": (budget, "several values of budget, such as a sweep's --grid budget=0,10,100"),
}


def _profiles(group: Sequence[Entry], name: str, free: Sequence[str]) -> dict[str, list[Entry]]:
    """Lines of validation figures along setting `name`, from runs and from sweeps' candidates.

    A sweep's other settings stay at its choice, but for those in `free`.
    """
    points = [
        {
            **point,
            "strategy": entry["strategy"],
            "values": entry["training"] | entry["settings"] | point.get("values", {}),
        }
        for entry in group
        if name in entry["settings"] and "val_ap" in entry
        for point in entry["candidates"] or [entry]
        if all(v == entry["chosen"][k] or k in free for k, v in point.get("values", {}).items())
    ]
    lines: dict[str, dict[int, Entry]] = {}
    for strategy, members in grouped(points, lambda point: point["strategy"]).items():
        others = [other for other in varying(point["values"] for point in members) if other != name]
        for point in members:
            label = " ".join([strategy, *assignments(point["values"], others)])
            lines.setdefault(label, {})[point["values"][name]] = point
    return {
        label: [line[at] for at in sorted(line)] for label, line in lines.items() if len(line) > 1
    }


def _plot_profiles(axes: Axes, lines: dict[str, list[Entry]], setting: str, figure: str) -> None:
    """Values are evenly spaced, since grids are mostly geometric and may hold 0."""
    values = sorted({point["values"][setting] for line in lines.values() for point in line})
    for label, line in lines.items():
        places = [values.index(point["values"][setting]) for point in line]
        mean, spread = (
            np.array([point[key] for point in line]) for key in (figure, f"{figure}_std")
        )
        axes.errorbar(places, mean, spread, label=label, elinewidth=0.8, capsize=2)
    axes.set_xticks(range(len(values)), map(spelled, values))
    axes.set_xlabel(setting)


def _by_edges(group: Sequence[Entry]) -> dict[str, list[Entry]]:
    return grouped(group, lambda entry: entry["protocol"].get("edges", ""))


def _labels(group: Sequence[Entry]) -> list[str]:
    texts = distinctions(group, chosen=False)
    return [f"{entry['strategy']} {text}".strip() for entry, text in zip(group, texts, strict=True)]


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(13 * width)))
    return figure


def _panels(title: str, *quantities: str) -> tuple[Figure, list[Axes]]:
    figure = _figure(title, 1 + 3 * len(quantities), 2.8)
    for index, quantity in enumerate(quantities):
        axes = figure.add_subplot(1, len(quantities), index + 1, ylabel=quantity, axisbelow=True)
        axes.grid(axis="y", color="0.92")
    return figure, figure.axes


def _with_legend(figure: Figure) -> Figure:
    first = figure.axes[0]  # its own list of handles would skip names with a leading underscore
    drawn: list[Any] = [*(first.containers or first.lines)]
    artists = [artist for artist in drawn if artist.get_label() != "_nolegend_"]
    labels = [str(artist.get_label()) for artist in artists]
    columns = max(int(figure.get_figwidth() / (0.65 + 0.065 * max(map(len, labels)))), 1)
    rows = math.ceil(len(labels) / columns)
    figure.legend(artists, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
    figure.set_figheight(figure.get_figheight() + 0.17 * rows)
    return figure


def _task_axis(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.set_xlabel(label)


def _over_seeds(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    rows = np.asarray(values)
    return rows.mean(axis=0), rows.std(axis=0, ddof=min(len(rows) - 1, 1))


def _band(
    axes: Axes, x: ArrayLike, mean: np.ndarray, spread: np.ndarray, label: str, **style: Any
) -> Any:
    """A line within a band of one standard deviation; returns its colour."""
    color = axes.plot(x, mean, label=label, **style)[0].get_color()
    axes.fill_between(x, mean - spread, mean + spread, color=color, alpha=0.15, linewidth=0)
    return color
