"""The kinds of figure in the two papers. Each function yields titled figures, or none."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from cgl_ext.experiment.reporting.grouping import (
    Entry,
    assignments,
    by_protocol,
    distinctions,
    grouped,
    measure_name,
    spelled,
    varying,
)
from cgl_ext.experiment.reporting.style import Palette, band, panels, task_axis, titled, with_legend

Figures = Iterator[tuple[str, Figure]]


def matrices(entries: Sequence[Entry], palette: Palette) -> Figures:
    """The mean accuracy matrix of each strategy."""
    for title, group in by_protocol(entries).items():
        rows = math.ceil(len(group) / 5)
        columns = math.ceil(len(group) / rows)
        figure = titled(title, max(1.9 * columns + 0.9, 4), 1.9 * rows + 0.6)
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
        quantity = f"{measure_name(group[0])} (%)"
        figure.colorbar(image, ax=figure.axes, label=quantity, shrink=0.8, aspect=15 * rows)
        yield title, figure


def curves(entries: Sequence[Entry], palette: Palette) -> Figures:
    """APS and AFS."""
    for title, group in by_protocol(entries).items():
        figure, both = panels(title, "average performance (%)", "average forgetting (%)")
        styles = palette.lines([entry["strategy"] for entry in group])
        for axes, name in zip(both, ("aps", "afs"), strict=True):
            for entry, label, style in zip(group, _labels(group), styles, strict=True):
                values = [run[name] for run in entry["runs"]]
                band(axes, np.arange(len(values[0])) + 1, values, label=label, **style)
            task_axis(axes, "tasks learned")
        yield title, with_legend(figure)


def costs(entries: Sequence[Entry], palette: Palette) -> Figures:
    """AP against memory and against time."""
    measured = [entry for entry in entries if "replay_bytes" in entry and "seconds" in entry]
    for title, group in by_protocol(measured).items():
        figure, (memory, time) = panels(title, "AP (%)", "AP (%)")
        styles = palette.lines([entry["strategy"] for entry in group])
        for axes, name in ((memory, "replay_bytes"), (time, "seconds")):
            for entry, label, style in zip(group, _labels(group), styles, strict=True):
                style |= {"linestyle": "", "markersize": 5, "elinewidth": 0.8, "label": label}
                axes.errorbar(entry[name], entry["ap"], entry["ap_std"], **style)
        # The scale is logarithmic from the smallest memory on, with a place for none at all.
        sizes = [entry["replay_bytes"] for entry in group]
        least = 10 ** math.floor(math.log10(min(filter(None, sizes), default=1)))
        memory.set_xscale("symlog", linthresh=least, linscale=0.5)
        memory.set(xlabel="memory", xlim=(-least / 3, 3 * max(*sizes, least)))
        memory.xaxis.set_major_formatter(EngFormatter("B"))
        time.set(xlabel="seconds", xlim=(0, 1.08 * max(entry["seconds"] for entry in group)))
        yield title, with_legend(figure)


def edges(entries: Sequence[Entry], palette: Palette) -> Figures:
    """AP and AF of each strategy under each edge policy."""
    for title, group in by_protocol(entries, edges=False).items():
        policies = _by_edges(group)
        if len(policies) < 2:
            continue
        labels = {policy: _labels(members) for policy, members in policies.items()}
        names = list(dict.fromkeys(label for some in labels.values() for label in some))
        figure, both = panels(title, "AP (%)", "AF (%)")
        hatches = dict(zip(policies, itertools.cycle(["", "/////", "....."])))
        width = 0.8 / len(policies)
        for axes, name in zip(both, ("ap", "af"), strict=True):
            for slot, (policy, members) in enumerate(policies.items()):
                axes.bar(
                    [names.index(label) - 0.4 + (slot + 0.5) * width for label in labels[policy]],
                    [entry[name] for entry in members],
                    width,
                    yerr=[entry[f"{name}_std"] for entry in members],
                    error_kw={"linewidth": 0.8, "ecolor": "0.3"},
                    color=[palette.colour(entry["strategy"]) for entry in members],
                    edgecolor="white",
                    hatch=hatches[policy],
                )
            axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
        keys = [
            Patch(facecolor="0.4", edgecolor="white", hatch=hatch, label=f"{policy} edges")
            for policy, hatch in hatches.items()
        ]
        yield title, with_legend(figure, keys)


def shift(entries: Sequence[Entry], palette: Palette) -> Figures:
    """The first task's accuracy as batches arrive and are learned, and what arrivals alone do."""
    measured = [entry for entry in entries if entry["runs"][0].get("shift")]
    for title, group in by_protocol(measured, edges=False).items():
        policies = _by_edges(group)
        if "evolving" not in policies:
            continue
        if len(group) > 6:  # Lines without a shift, added for contrast, would be too many.
            policies = {"evolving": policies["evolving"]}
        lines = [
            (entry, f"{label} ({policy})" if len(policies) > 1 else label)
            for policy, members in policies.items()
            for entry, label in zip(members, _labels(members), strict=True)
        ]
        figure, (course, drop, moved) = panels(
            title if len(policies) > 1 else f"{title}, evolving edges",
            *(
                f"{measure_name(group[0])} on task 1 (%)",
                "drop on arrival (points)",
                "MMD² of old nodes",
            ),
        )
        styles = palette.lines([entry["strategy"] for entry, _ in lines])
        for (entry, label), style in zip(lines, styles, strict=True):
            runs = entry["runs"]
            tasks = np.arange(len(runs[0]["matrix"])) + 1
            accuracy = np.empty((len(runs), 2 * len(tasks) - 1))
            accuracy[:, ::2] = [[row[0] for row in run["matrix"]] for run in runs]
            accuracy[:, 1::2] = [[step["accuracy"] for step in run["shift"]] for run in runs]
            steps = np.arange(accuracy.shape[1]) / 2 + 1
            marks = 2 * math.ceil(len(tasks) / 12)
            mean = band(course, steps, accuracy, label=label, markevery=marks, **style)
            arrived = slice(1, None, marks)
            hollow = {"edgecolors": style["color"], "marker": style["marker"], "zorder": 3}
            course.scatter(steps[arrived], mean[arrived], 14, "white", **hollow)
            for axes, name in ((drop, "drop"), (moved, "mmd")):
                values = [[step[name] for step in run["shift"]] for run in runs]
                band(axes, tasks[1:], values, **style)
        task_axis(course, "task (hollow: arrived, not yet learned)")
        for axes in (drop, moved):
            task_axis(axes, "arriving task")
        yield title, with_legend(figure)


def ssrm_weights(entries: Sequence[Entry], palette: Palette) -> Figures:
    """Validation AP against each of SSRM's weights, with a line for each value of the other."""
    weights = ("shift_weight", "task_weight")
    for title, group in by_protocol(entries).items():
        lines = {name: _profiles(group, name, free=weights) for name in weights}
        if drawn := [name for name in weights if lines[name]]:
            figure, all_axes = panels(title, *["validation AP (%)"] * len(drawn))
            for axes, name in zip(all_axes, drawn, strict=True):
                _plot_profiles(axes, palette, lines[name], name, "val_ap")
                axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22))
            figure.set_figheight(2.8 + 0.17 * max(map(len, lines.values())))
            yield title, figure


def budget(entries: Sequence[Entry], palette: Palette) -> Figures:
    """Validation AP and AF against the size of the replay buffer."""
    for title, group in by_protocol(entries).items():
        if lines := _profiles(group, "budget", free=("budget",)):
            figure, all_axes = panels(title, "validation AP (%)", "validation AF (%)")
            for axes, name in zip(all_axes, ("val_ap", "val_af"), strict=True):
                _plot_profiles(axes, palette, lines, "budget", name)
                axes.set_xlabel("budget (nodes a class)")
            yield title, with_legend(figure)


# Each kind's function, and what results must hold for it.
KINDS: dict[str, tuple[Callable[[Sequence[Entry], Palette], Figures], str]] = {
    "matrices": (matrices, "a run"),
    "curves": (curves, "a run"),
    "costs": (costs, "runs that record their memory"),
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
        label: [line[at] for at in sorted(line, key=_place)]
        for label, line in lines.items()
        if len(line) > 1
    }


def _place(value: float | None) -> float:
    """None leaves a setting to the strategy, and comes first."""
    return -math.inf if value is None else value


def _plot_profiles(
    axes: Axes, palette: Palette, lines: dict[str, list[Entry]], setting: str, figure: str
) -> None:
    """Values are evenly spaced, since grids are mostly geometric and may hold 0."""
    values = {point["values"][setting] for line in lines.values() for point in line}
    ticks = sorted(values, key=_place)
    styles = palette.lines([line[0]["strategy"] for line in lines.values()])
    for (label, line), style in zip(lines.items(), styles, strict=True):
        places = [ticks.index(point["values"][setting]) for point in line]
        mean, spread = ([point[key] for point in line] for key in (figure, f"{figure}_std"))
        axes.errorbar(places, mean, spread, label=label, elinewidth=0.8, capsize=2, **style)
    axes.set_xticks(range(len(ticks)), map(spelled, ticks))
    axes.set_xlabel(setting)


def _by_edges(group: Sequence[Entry]) -> dict[str, list[Entry]]:
    return grouped(group, lambda entry: entry["protocol"].get("edges", ""))


def _labels(group: Sequence[Entry]) -> list[str]:
    texts = distinctions(group, chosen=False)
    return [f"{entry['strategy']} {text}".strip() for entry, text in zip(group, texts, strict=True)]
