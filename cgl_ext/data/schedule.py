"""Which task each node belongs to, and whether it trains, validates or tests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cgl_ext._errors import InputError, require
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.protocol import Protocol

TRAIN, VAL, TEST, UNUSED = range(4)
_LEAST_TO_SPLIT = 3
_EDGES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Schedule:
    """For each node of a data set its `task`, which is `tasks` if it is left out, and `role`."""

    tasks: int
    task: np.ndarray
    role: np.ndarray
    notes: list[str]


def make_schedule(dataset: Dataset, protocol: Protocol, seed: int) -> Schedule:
    """Assign tasks and roles. A seed gives the same roles for any class order and edge policy."""
    notes = list(dataset.notes)
    classes, column = _usable_classes(dataset, notes)
    labelled = np.flatnonzero(column >= 0)
    split_rng, order_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    if protocol.scenario == "time":
        tasks, task = _cut_by_time(dataset, labelled, protocol.time_tasks, notes)
    else:
        rank = np.arange(len(classes))
        rank = order_rng.permutation(rank) if protocol.shuffle_classes else rank
        tasks, task_of_class = _cut_by_class(rank, protocol)
        if (dropped := classes[task_of_class == tasks]).size:
            notes.append(f"left out, to keep the tasks equal: {_named(dataset, dropped)}")
        task = np.where(column >= 0, task_of_class[column], -1)
        _place_unlabelled(task, tasks, dataset.edge_index.numpy())

    groups = column[labelled]
    if protocol.scenario == "time":
        groups = groups + task[labelled] * len(classes)
    role = np.full(len(task), UNUSED, np.int8)
    role[labelled] = _split(groups, split_rng)
    tested = np.bincount(task[role == TEST], minlength=tasks)[:tasks]
    require(
        bool(tested.all()),
        f"{dataset.name}: task {tested.argmin() + 1} has no class with {_LEAST_TO_SPLIT} labelled "
        "nodes to split; lower time_tasks",
    )
    return Schedule(tasks, task.astype(np.min_scalar_type(tasks)), role, notes)


def edge_chunks(edges: np.ndarray) -> Iterator[slice]:
    """Slices of the edges, short enough for their temporaries to stay in cache."""
    return (slice(at, at + _EDGES_AT_ONCE) for at in range(0, edges.shape[1], _EDGES_AT_ONCE))


def _named(dataset: Dataset, classes: np.ndarray) -> str:
    names = dataset.class_names
    shown = [f'"{names[label]}"' if names else str(label) for label in classes[:20]]
    more = f" and {len(classes) - 20} more" if len(classes) > 20 else ""
    return f"class{'es' if len(classes) > 1 else ''} {', '.join(shown)}{more}"


def _usable_classes(dataset: Dataset, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The labels with enough nodes to split, and each node's position among them or -1."""
    labels, inverse, counts = np.unique(dataset.y.numpy(), return_inverse=True, return_counts=True)
    usable = (labels >= 0) & (counts >= _LEAST_TO_SPLIT)
    small = labels[(labels >= 0) & ~usable]
    reason = f"too few labelled nodes to split (under {_LEAST_TO_SPLIT}): {_named(dataset, small)}"
    require(bool(usable.any()), f"{dataset.name} has {reason if small.size else 'no labels'}")
    if small.size:
        notes.append(f"treated as unlabelled, with {reason}")
    return labels[usable], np.where(usable, usable.cumsum() - 1, -1)[inverse]


def _cut_by_class(rank: np.ndarray, protocol: Protocol) -> tuple[int, np.ndarray]:
    whole, leftover = divmod(len(rank), protocol.classes_per_task)
    tasks = whole + bool(leftover and not protocol.drop_leftover)
    require(
        tasks > 0,
        f"{len(rank)} classes do not fill one task of {protocol.classes_per_task}; "
        "lower classes_per_task",
    )
    return tasks, rank // protocol.classes_per_task


def _cut_by_time(
    dataset: Dataset, labelled: np.ndarray, wanted: int, notes: list[str]
) -> tuple[int, np.ndarray]:
    """Cut where the running count of labelled nodes is nearest to each equal share."""
    if dataset.time is None:
        raise InputError(
            f"{dataset.name} has no times, which the time scenario needs; use pubmed with its "
            "years, ogbn-arxiv, nodes with a time column, or load_dataset(..., time=FILE)"
        )
    time = dataset.time.numpy()
    moments, counts = np.unique(time[labelled], return_counts=True)
    if wanted >= len(moments):
        firsts = np.arange(1, len(moments))
    else:
        middles = counts.cumsum() - counts / 2
        firsts = np.unique(np.searchsorted(middles, np.arange(1, wanted) * len(labelled) / wanted))
        firsts = firsts[(firsts > 0) & (firsts < len(moments))]
    tasks = len(firsts) + 1
    if tasks < wanted:
        notes.append(f"{tasks} tasks instead of {wanted}: nodes of the same time stay together")
    return tasks, np.searchsorted(moments[firsts], time, side="right")


def _place_unlabelled(task: np.ndarray, tasks: int, edges: np.ndarray) -> None:
    """Give each node of task -1 the earliest task among its labelled neighbours, or the first."""
    unplaced = task < 0
    if not unplaced.any():
        return
    task[unplaced] = tasks
    earliest = task.copy()
    for chunk in edge_chunks(edges):
        for here, there in (edges[:, chunk], edges[::-1, chunk]):
            open_ends = unplaced[here]
            np.minimum.at(earliest, here[open_ends], task[there[open_ends]])
    task[unplaced] = earliest[unplaced] % tasks


def _split(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Roles for a 60/20/20 split of each group. One too small to split only trains."""
    order = rng.permutation(len(groups))
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes = np.diff(firsts, append=len(groups))
    held_out = np.repeat((sizes + 2) // 5, sizes)  # a fifth, rounded
    place = np.arange(len(groups)) - np.repeat(firsts, sizes)
    role = np.empty(len(groups), np.int8)
    role[order] = np.select([place < held_out, place < 2 * held_out], [TEST, VAL], TRAIN)
    return role
