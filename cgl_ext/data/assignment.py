"""Which task each node and each edge of a data set arrives with."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cgl_ext._errors import InputError, require, unknown
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.protocol import Protocol
from cgl_ext.data.roles import LEAST_TO_SPLIT, TEST, TRAIN, UNUSED, VAL, given_roles, random_roles

_EDGES_AT_ONCE = 1 << 18


def edge_chunks(edges: np.ndarray) -> Iterator[slice]:
    """Slices of the edges, short enough for their temporaries to stay in cache."""
    return (slice(at, at + _EDGES_AT_ONCE) for at in range(0, edges.shape[1], _EDGES_AT_ONCE))


class Assignment:
    """The tasks and roles of the nodes. A seed gives the same roles for any order of classes.

    Attributes:
        protocol: The protocol as it applies to this data set: `split` is decided, and
            `join_leftover` and `edge_times` are true only if they have something to act on.
        tasks: How many tasks there are.
        task: Each node's task, which is `tasks` if the node is left out.
        role: Each node's role, as `roles` numbers them.
        validated: Whether every task has validation nodes.
        notes: What a run should tell its user.
    """

    def __init__(self, dataset: Dataset, protocol: Protocol, seed: int) -> None:
        self._dataset, self.notes = dataset, list(dataset.notes)
        self.protocol = protocol = self._applied(protocol)
        given = given_roles(dataset, seed) if protocol.split == "given" else None
        classes, column = self._usable_classes(given)
        labelled = np.flatnonzero(column >= 0)
        split_rng, order_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
        if protocol.by_class:
            task_of_class = self._cut_by_class(classes, order_rng)
            task = np.where(column >= 0, task_of_class[column], -1)
            groups = column[labelled]
        else:
            self.protocol = replace(protocol, join_leftover=False)
            cut = self._cut_by_time if protocol.scenario == "time" else self._cut_as_given
            task = cut(labelled)
            groups = column[labelled] + task[labelled] * len(classes)
        self._place_unlabelled(task)
        self.task = task.astype(np.min_scalar_type(self.tasks))
        self.role = np.full(len(task), UNUSED, np.int8)
        self.role[labelled] = random_roles(groups, split_rng) if given is None else given[labelled]
        self._check_tasks()
        self.validated = bool(self._count(VAL).all())

    def edge_tasks(self) -> np.ndarray:
        """The task with which each edge arrives, in a byte if it fits; `tasks` for never."""
        edges, times = self._dataset.edge_index.numpy(), self._dataset.edge_time
        arrives = np.empty(edges.shape[1], self.task.dtype)
        for chunk in edge_chunks(edges):
            source, target = (self.task.take(ends) for ends in edges[:, chunk])
            latest = np.maximum(source, target, out=arrives[chunk])
            if self.protocol.edge_times and times is not None:
                latest[:] = np.maximum(latest, self._periods(times[chunk].numpy()))
            if self.protocol.edges == "isolated":
                latest[(source != latest) | (target != latest)] = self.tasks
            elif self.protocol.edges == "full":
                latest[latest < self.tasks] = 0
        return arrives

    def _applied(self, protocol: Protocol) -> Protocol:
        dataset = self._dataset
        has_own = dataset.split is not None and not dataset.benchmark
        split = protocol.split or ("given" if has_own else "random")
        if has_own and split == "random":
            self.notes.append("its own split is not used; split=given would use it")
        if not protocol.by_class and (protocol.class_order or protocol.first_task_classes):
            self.notes.append(
                f"class_order and first_task_classes do nothing in the {protocol.scenario} scenario"
            )
        timed = protocol.scenario == "time" and dataset.edge_time is not None
        return replace(protocol, split=split, edge_times=protocol.edge_times and timed)

    def _named(self, classes: np.ndarray) -> str:
        quote = '"' if self._dataset.class_names else ""
        shown = [f"{quote}{self._dataset.class_name(label)}{quote}" for label in classes[:20]]
        more = f" and {len(classes) - 20} more" if len(classes) > 20 else ""
        return f"class{'es' if len(classes) > 1 else ''} {', '.join(shown)}{more}"

    def _usable_classes(self, given: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The labels that can be trained on, and each node's position among them or -1."""
        y = self._dataset.y.numpy()
        labels, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
        if given is None:
            enough = counts >= LEAST_TO_SPLIT
            lack = f"too few labelled nodes to split (under {LEAST_TO_SPLIT})"
        else:
            enough, lack = np.isin(labels, y[given == TRAIN]), "no training node in its split"
        usable, small = (labels >= 0) & enough, labels[(labels >= 0) & ~enough]
        lack = f"{lack}: {self._named(small)}" if small.size else "no labels"
        require(bool(usable.any()), f"{self._dataset.name} has {lack}")
        if small.size:
            self.notes.append(f"treated as unlabelled, with {lack}")
        return labels[usable], np.where(usable, usable.cumsum() - 1, -1)[inverse]

    def _cut_by_class(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The task of each class."""
        protocol, size = self.protocol, self.protocol.classes_per_task
        first = protocol.first_task_classes or size
        # A small data set makes one short task, unless the settings ask for a full one.
        fills = first <= len(classes) or not (protocol.first_task_classes or protocol.drop_leftover)
        setting = "first_task_classes" if protocol.first_task_classes else "classes_per_task"
        require(fills, f"{len(classes)} classes do not fill one task of {first}; lower {setting}")
        whole, leftover = divmod(max(len(classes) - first, 0), size)
        joins = protocol.join_leftover and leftover == 1 and not protocol.drop_leftover
        self.protocol = replace(protocol, join_leftover=joins)
        self.tasks = 1 + whole + bool(leftover and not (joins or protocol.drop_leftover))
        task = np.maximum((self._class_ranks(classes, rng) - first) // size + 1, 0)
        if (over := task == self.tasks).any():
            fate = "joined to the last task, not left alone" if joins else "left out"
            reason = "" if joins else ", to keep the tasks equal"
            self.notes.append(f"{fate}{reason}: {self._named(classes[over])}")
            task[over] -= joins
        if protocol.scenario == "task" and (np.bincount(task)[: self.tasks] == 1).any():
            self.notes.append("in the task scenario a task of one class scores 100 with any model")
        return task

    def _class_ranks(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each class's place in the order of arrival."""
        dataset, listed = self._dataset, [str(name) for name in self.protocol.class_order]
        rank = np.arange(len(classes))
        rank = rng.permutation(rank) if self.protocol.shuffle_classes else rank
        if not listed:
            return rank
        labels = {dataset.class_name(y): y for y in dataset.y[dataset.y >= 0].unique().tolist()}
        for place, name in enumerate(listed):
            if name not in labels:
                raise InputError(f"class_order on {dataset.name}: {unknown('class', name, labels)}")
            require(name not in listed[:place], f"class_order lists class {name} twice")
            rank[classes == labels[name]] = place - len(listed)
        if (rest := classes[rank >= 0]).size:
            self.notes.append(f"not in class_order, so they come after it: {self._named(rest)}")
        return rank.argsort().argsort()

    def _cut_by_time(self, labelled: np.ndarray) -> np.ndarray:
        """Cut where the running count of labelled nodes is nearest to each equal share."""
        time, wanted = self._node_times(), self.protocol.time_tasks
        moments, counts = np.unique(time[labelled], return_counts=True)
        firsts = np.arange(1, len(moments))
        if wanted < len(moments):
            middles = counts.cumsum() - counts / 2
            shares = np.arange(1, wanted) * len(labelled) / wanted
            firsts = np.intersect1d(firsts, np.searchsorted(middles, shares))
        self.tasks, self._period_starts = len(firsts) + 1, moments[firsts]
        if self.tasks < wanted:
            self.notes.append(
                f"{self.tasks} tasks instead of {wanted}: nodes of the same time stay together"
            )
        return self._periods(time)

    def _periods(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._period_starts, times, side="right")

    def _node_times(self) -> np.ndarray:
        """If only the edges have times, a node has its first edge's, or else the last of all."""
        dataset = self._dataset
        if dataset.time is not None:
            return dataset.time.numpy()
        if dataset.edge_time is None or len(dataset.edge_time) == 0:
            raise InputError(
                f"{dataset.name} has no times, which the time scenario needs; use pubmed with its "
                "years, ogbn-arxiv, tables with a time column, or load_dataset(..., time=FILE)"
            )
        edge_time = dataset.edge_time.numpy()
        time = np.full(dataset.num_nodes, edge_time.max())
        for ends in dataset.edge_index.numpy():
            np.minimum.at(time, ends, edge_time)
        return time

    def _cut_as_given(self, labelled: np.ndarray) -> np.ndarray:
        name, task = self._dataset.name, self._dataset.task
        if task is None:
            raise InputError(
                f"{name} has no tasks, which the given scenario needs; give its nodes a task "
                "column or attribute"
            )
        for node in labelled[task.numpy()[labelled] < 0][:1]:
            raise InputError(f"{name}: node {node} (counting from 0) has a label but no task")
        self.tasks = int(task.max()) + 1
        return task.numpy().copy()

    def _place_unlabelled(self, task: np.ndarray) -> None:
        """Give each node of task -1 the earliest task among its placed neighbours, or the first."""
        unplaced, edges = task < 0, self._dataset.edge_index.numpy()
        if not unplaced.any():
            return
        task[unplaced] = self.tasks
        earliest = task.copy()
        for chunk in edge_chunks(edges):
            for here, there in (edges[:, chunk], edges[::-1, chunk]):
                open_ends = unplaced[here]
                np.minimum.at(earliest, here[open_ends], task[there[open_ends]])
        task[unplaced] = earliest[unplaced] % self.tasks

    def _count(self, role: int) -> np.ndarray:
        return np.bincount(self.task[self.role == role], minlength=self.tasks)[: self.tasks]

    def _check_tasks(self) -> None:
        advice = "lower time_tasks" if self.protocol.scenario == "time" else "make the tasks larger"
        for role, word in ((TRAIN, "training"), (TEST, "test")):
            counts = self._count(role)
            if self.protocol.split == "given":
                fault = f"no {word} node in the given split; set split=random or {advice}"
            else:
                fault = f"no class with {LEAST_TO_SPLIT} labelled nodes to split; {advice}"
            require(
                0 not in counts, f"{self._dataset.name}: task {counts.argmin() + 1} has {fault}"
            )
