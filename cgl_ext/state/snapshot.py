"""Everything that a state holds, as values in memory."""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from torch import Tensor

from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.state.names import Names
from cgl_ext.state.texts import Texts


@dataclass(frozen=True)
class Recipe:
    """A learner's constructor arguments as plain values. They never name code to import."""

    strategy: str
    own_strategy: bool
    backbone: str | None
    own_backbone: bool
    seed: int
    scenario: str
    directed: bool
    settings: dict[str, Any]  # the strategy's
    training: dict[str, Any]


class BatchRecord(TypedDict):
    """How much one batch added, and the names of its files."""

    nodes: int
    edges: int
    labels: int
    files: NotRequired[list[str]]


@dataclass(frozen=True)
class Snapshot:
    """A learner at one moment. Only `model` shares tensors that the learner may change later."""

    recipe: Recipe
    graph: Graph
    trained_graph: Graph  # the graph at the last task, from which `graph` grew
    features: FeatureStore  # as they were given, with NaN for a gap
    hashed: int  # how many of the last feature columns stand for categories and words
    edition: object  # is the same for as long as rows are only added to `features`
    texts: tuple[Texts, ...]
    labels: Tensor  # each node's label or -1, up to the last labelled node
    classes: list[int]  # the label of each of the model's outputs
    removed: Tensor  # the numbers of the nodes that were removed, ascending
    names: Names
    batches: tuple[BatchRecord, ...]
    model: dict[str, Any]  # a tree of all that was learned
