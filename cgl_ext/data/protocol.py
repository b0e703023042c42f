"""The rules by which a data set becomes a stream of tasks."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PositiveInt

from cgl_ext._settings import check_fields


@dataclass(frozen=True)
class Protocol:
    """How `cut_tasks` cuts a data set.

    Attributes:
        scenario: `class` and `task` cut by label (and differ in what the learner is told),
            `time` cuts by the nodes' times, and `given` by the data set's own `task`.
        edges: `evolving` is the graph induced by all nodes so far, `isolated` keeps only the
            edges within a task, and `full` gives the whole graph with the first task.
        classes_per_task: For the `class` and `task` scenarios.
        shuffle_classes: Order the classes by the seed instead of by label.
        drop_leftover: Leave out the classes that would make a smaller last task.
        normalize_features: Scale each row so that its absolute values sum to 1.
        time_tasks: How many tasks of about equal size the `time` scenario aims for.
        directed: Follow the direction of edges, in a data set that has one.
        split: `random` splits each class 60/20/20 by the seed, and `given` takes the data set's
            own. None is `given` for a data set that has one, unless it is a `benchmark`.
        class_order: The classes that come first, by name or label. The others follow.
        first_task_classes: How many classes the first task has, if not `classes_per_task`.
        join_leftover: Put a last class that would be alone into the task before it.
        edge_times: In the `time` scenario, hold an edge back until its own time if it has one.
    """

    scenario: Literal["class", "task", "time", "given"] = "class"
    edges: Literal["evolving", "isolated", "full"] = "evolving"
    classes_per_task: PositiveInt = 2
    shuffle_classes: bool = False
    drop_leftover: bool = False
    normalize_features: bool = False
    time_tasks: PositiveInt = 5
    directed: bool = False
    split: Literal["given", "random"] | None = None
    class_order: tuple[int | str, ...] = ()
    first_task_classes: PositiveInt | None = None
    join_leftover: bool = True
    edge_times: bool = True

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def by_class(self) -> bool:
        """Whether each task brings classes of its own."""
        return self.scenario in ("class", "task")


# How a stored result was measured if it does not mention these settings, as those of 0.1 do not.
UNSTATED: dict[str, Any] = {
    "split": "random",
    "class_order": [],
    "first_task_classes": None,
    "join_leftover": False,
    "edge_times": False,
}
