"""The rules by which a data set becomes a stream of tasks."""

from dataclasses import dataclass
from typing import Literal

from cgl_ext._errors import require
from cgl_ext._settings import check_fields


@dataclass(frozen=True)
class Protocol:
    """How `cut_tasks` cuts a data set. Each class is split 60/20/20 by the run's seed.

    Attributes:
        scenario: `class` and `task` cut by label (and differ in what the learner is told);
            `time` cuts by the nodes' times.
        edges: `evolving` is the graph induced by all nodes so far, `isolated` keeps only the
            edges within a task, and `full` gives the whole graph with the first task.
        classes_per_task: For the `class` and `task` scenarios.
        shuffle_classes: Order the classes by the seed instead of by label.
        drop_leftover: Leave out the classes that would make a smaller last task.
        normalize_features: Scale each row so that its absolute values sum to 1.
        time_tasks: How many tasks of about equal size the `time` scenario aims for.
        directed: Follow the direction of edges, in a data set that has one.
    """

    scenario: Literal["class", "task", "time"] = "class"
    edges: Literal["evolving", "isolated", "full"] = "evolving"
    classes_per_task: int = 2
    shuffle_classes: bool = False
    drop_leftover: bool = False
    normalize_features: bool = False
    time_tasks: int = 5
    directed: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("classes_per_task", "time_tasks"):
            count = getattr(self, name)
            require(count >= 1, f"{name} must be at least 1, not {count}")
