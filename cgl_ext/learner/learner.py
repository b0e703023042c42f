"""A node classifier kept up to date on a graph that changes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError, require
from cgl_ext._memory import check_fits
from cgl_ext.features import Chunk
from cgl_ext.graph import GrowingGraph
from cgl_ext.learner import inputs, recipe
from cgl_ext.learner.base import LearnerBase
from cgl_ext.learner.fitting import ByRefitting
from cgl_ext.learner.holdings import Holdings, Where
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.loop import Progress
from cgl_ext.nn.backbone import Outputs
from cgl_ext.state.snapshot import BatchRecord
from cgl_ext.strategies import Strategy, make_strategy


class Learner(LearnerBase):
    """Learns batch after batch of a graph, and predicts any node's label on today's graph.

    `strategy` is a name or a `Strategy`, and `backbone` a name or a module: the learner works on
    its own copies, `learner.strategy` and `learner.model`. Other keywords are `Training`'s. A
    method that fails leaves the learner as it was.

    >>> learner = Learner("ergnn", epochs=50)
    >>> learner.learn(torch.eye(4), [[0, 2], [1, 3]], [7, -1, 9, -1])
    tensor([0, 1, 2, 3])
    >>> learner.predict([1, 3]).tolist()
    [7, 9]
    """

    @torch.inference_mode(False)
    def learn(
        self,
        x: Any = None,
        edge_index: Any = None,
        y: Any = None,
        *,
        labels: tuple[Any, Any] | None = None,
        ids: str | None = None,
        validation: tuple[Any, Any] | None = None,
        progress: Progress | None = None,
    ) -> Tensor:
        """Add a batch, learn its labels, and return the new nodes' ids.

        Each part is optional. `x` has a row for each new node: an array, a tensor, a SciPy sparse
        matrix or a DataFrame. `edge_index` is [2, edges] in whole-graph ids, where the new nodes
        start at `num_nodes`, unless `ids="batch"`. `y` labels the new nodes, with -1 for unknown,
        and `labels=(nodes, labels)` any nodes. A PyG `Data` as `x` brings all three.
        `validation=(nodes, labels)` is for `patience` alone, and is neither learned nor kept.
        """
        if hasattr(x, "edge_index") and hasattr(x, "num_nodes") and not hasattr(x, "iloc"):
            require(edge_index is None, "a Data brings its own edges: leave edge_index out")
            (x, edge_index, y), ids = inputs.from_data(x, y), ids or "batch"
        old, held = self.num_nodes, self.held
        if x is not None:
            held, rows = self._rows(x)
            held = held.appended(held.beside_hashed(rows))
        new = len(held.features) - old
        edges = inputs.as_edges(edge_index, old, new, ids, self.device)
        added = torch.arange(old, old + new, device=self.device)
        pairs = [(added[:0], added[:0])]
        if y is not None:
            pairs.append((added, inputs.as_labels("y", y, new, self.device)))
        if labels is not None:
            pairs.append(inputs.as_labelled(labels, old + new, self.device))
        nodes, given = map(torch.cat, zip(*pairs, strict=True))
        if validation is not None:
            validation = inputs.as_labelled(validation, old + new, self.device)
        self.add(held, edges, nodes, given, progress=progress, validation=validation)
        if not old and isinstance(x, Tensor):
            self._results = x.device
        return added.to(self._results)

    @torch.inference_mode(False)
    def update(self, nodes: Any, x: Any = None, y: Any = None) -> None:
        """Give known nodes other features, other labels or both. A label of -1 is withdrawn."""
        self.require_undoable("update")
        require(x is not None or y is not None, "update needs x, y or both")
        nodes, held = self._nodes(nodes), self.held
        distinct, counts = nodes.unique(return_counts=True)
        for node in distinct[counts > 1][:1].tolist():
            raise InputError(f"nodes lists node {node} more than once")
        if x is not None:
            held, rows = self._rows(x)
            require(len(rows) == len(nodes), f"x has {len(rows)} rows for {len(nodes)} nodes")
            held = held.edited(nodes, held.beside_hashed(rows, nodes))
        if y is not None:
            held = held.relabelled(nodes, inputs.as_labels("y", y, len(nodes), self.device))
        self.amend(held, nodes[:0] if x is None else nodes)

    @torch.inference_mode(False)
    def remove(self, nodes: Any = None, edge_index: Any = None) -> None:
        """Forget some nodes with their edges, and some edges. Other nodes keep their numbers.

        An edge that the graph does not have is skipped.
        """
        fitting = self.require_undoable("remove")
        require(nodes is not None or edge_index is not None, "remove needs nodes or edge_index")
        nodes = self._nodes([] if nodes is None else nodes).unique()
        cut = inputs.as_edges(edge_index, self.num_nodes, 0, "global", self.device).long()
        with self._all_or_nothing():
            held, count = self.held.without(nodes), self.num_nodes
            edges = self.graph.edge_index()
            cut = cut if self.graph.directed else torch.cat([cut, cut.flip(0)], 1)
            gone = held.removed_mask()[edges].any(0)
            gone |= torch.isin(edges[0] * count + edges[1], cut[0] * count + cut[1])
            self.growing = GrowingGraph(self.graph.directed, self.device)
            held = replace(held, graph=self.growing.grow(count, edges[:, ~gone]))
            self.held = fitting.follow(None, held, nodes[:0])
        self._versions.drop_snapshots()  # They hold what was removed.

    @torch.inference_mode(False)
    def refit(
        self,
        strategy: str | Strategy | None = None,
        *,
        backbone: str | nn.Module | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> None:
        """Learn anew from what the learner holds, with all its labels as one task.

        Without a `strategy` it keeps its own. The backbone and the settings that are not given
        stay too, as far as the strategy uses them.
        """
        strategy = (
            make_strategy(strategy) if isinstance(strategy, str) else strategy or self.strategy
        )
        if not isinstance(strategy, Strategy):
            raise TypeError(f"strategy must be a name or a Strategy object, got {strategy!r}")
        if backbone is None and not strategy.has_model:
            backbone = self.backbone
        settings = recipe.used_settings(asdict(self.training), strategy) | settings
        known = self.held.labels.known
        nodes = torch.nonzero(known >= 0)[:, 0]
        with self._all_or_nothing(trains=False):
            self._start_over(strategy, backbone, settings)
            held = replace(self.held, labels=Labels.none(self.device), trained_graph=self.graph)
            self.held = self._fitting.learn(held, held, nodes, known[nodes], progress=progress)

    def scores(self, nodes: Any = None) -> Tensor:
        """The logits of `nodes` (ids or a mask; all by default) on today's graph, a column for
        each of `classes`. Among all nodes, a removed one has NaN."""
        return self._with_removed(self._scores(nodes), nodes, torch.nan)

    def embed(self, nodes: Any = None) -> Tensor:
        """The last hidden layer of `nodes`; under `stacked`, the experts' scores."""
        hidden = self._prepared(None, self._asked(nodes))().hidden
        assert hidden is not None
        return self._with_removed(hidden, nodes, torch.nan)

    def predict_proba(self, nodes: Any = None, classes: Any = None) -> Tensor:
        """Probabilities, a column for each of `self.classes`; zero outside `classes` if given."""
        return self._with_removed(self._scores(nodes, classes).softmax(1), nodes, torch.nan)

    def predict(self, nodes: Any = None, classes: Any = None) -> Tensor:
        """Each node's most likely label, among `classes` if given; -1 for a removed node."""
        best = self._scores(nodes, classes).argmax(1)
        return self._with_removed(self.held.labels.classes.sort().values[best], nodes, -1)

    def held_out(self) -> tuple[Tensor, Tensor]:
        """The labelled nodes, and the probabilities that each gets without its own label."""
        if not isinstance(self._fitting, ByRefitting):
            raise InputError(
                f"{recipe.name_of(self.strategy)} was trained on all its labels, so they cannot "
                "test it: give other labels, or switch with cgl refit --strategy stacked"
            )
        self._require_labels()
        nodes = torch.nonzero(self.held.labels.known >= 0)[:, 0]
        return nodes.to(self._results), self._fitting.held_out(self.held).to(self._results)

    def prepare(self, scored: Any, embedded: Any = None) -> Callable[[], Outputs]:
        """A function that gives the `scores` of some nodes and the `embed` of others, on the
        learner's device. What needs no weight is computed once, on the graph as it is now."""
        return self._prepared(*(None if n is None else self._nodes(n) for n in (scored, embedded)))

    @torch.inference_mode(False)
    def add(
        self,
        held: Holdings,
        edges: Tensor,
        nodes: Tensor,
        given: Tensor,
        *,
        where: Where | None = None,
        files: Sequence[str] = (),
        **hooks: Any,
    ) -> None:
        """`learn` for checked input, where `held` has the new nodes' features and names."""
        held.require_present(edges, "edge_index")
        nodes, given = held.new_labels(nodes, given, where)
        before, new = self.held, len(held.features) - self.num_nodes
        with self._all_or_nothing(trains=len(nodes) > 0):
            if new or edges.numel():
                held = replace(held, graph=self.growing.grow(new, edges))
            gained = (held.graph.num_edges - self.graph.num_edges) // (2 - self.graph.directed)
            batch = BatchRecord(nodes=new, edges=gained, labels=len(nodes))
            if files:
                batch["files"] = [*files]
            held = replace(held, batches=(*held.batches, batch))
            self.held = self._fitting.learn(before, held, nodes, given, **hooks)

    @torch.inference_mode(False)
    def amend(self, held: Holdings, edited: Tensor) -> None:
        """`update` for checked input: `held` has other labels, and other features for `edited`."""
        fitting = self.require_undoable("update")
        with self._all_or_nothing():
            self.held = fitting.follow(self.held, held, edited)

    def require_undoable(self, action: str) -> ByRefitting:
        """Refuse `action` unless the strategy can undo what it has learned."""
        if not isinstance(self._fitting, ByRefitting):
            raise InputError(
                f"{recipe.name_of(self.strategy)} cannot undo what it has learned, which {action} "
                'needs: switch with cgl refit --strategy stacked, or learner.refit("stacked")'
            )
        return self._fitting

    def _rows(self, x: Any) -> tuple[Holdings, Chunk]:
        """The numbers in `x`, and the holdings with the names of a DataFrame's columns."""
        held, names = self.held, self.held.names
        if hasattr(x, "iloc") and hasattr(x, "columns"):
            x, columns = inputs.by_name(x, names.features)
            held = replace(held, names=replace(names, features=columns))
        raw = held.from_tables or isinstance(self._fitting, ByRefitting)
        dtype = getattr(torch, self.training.dtype)
        return held, inputs.as_rows(x, dtype, self.device, raw=raw)

    def _nodes(self, nodes: Any) -> Tensor:
        nodes = inputs.as_nodes(nodes, self.num_nodes, self.device)
        self.held.require_present(nodes, "nodes")
        return nodes

    def _asked(self, nodes: Any) -> Tensor:
        self._require_labels()
        return (
            torch.arange(self.num_nodes, device=self.device)
            if nodes is None
            else self._nodes(nodes)
        )

    def _require_labels(self) -> None:
        learned = len(self.held.labels.classes) > 0
        require(learned, "nothing has been learned yet: no node has a label")

    def _prepared(self, scored: Tensor | None, embedded: Tensor | None) -> Callable[[], Outputs]:
        self._require_labels()
        with torch.no_grad():
            run = self._fitting.prepare(self.held, scored, embedded)

        @torch.no_grad()
        def outputs() -> Outputs:
            result, classes = run(), self.held.labels.classes
            if result.logits is None or bool((classes.diff() > 0).all()):
                return result
            return result._replace(logits=result.logits[:, classes.argsort()])

        return outputs

    def _scores(self, nodes: Any, among: Any = None) -> Tensor:
        """Logits, with minus infinity in the columns of other labels than those of `among`."""
        nodes, classes = self._asked(nodes), self.held.labels.classes
        what = f"the scores of {len(nodes):,} nodes for {len(classes):,} classes"
        check_fits(8 * len(nodes) * len(classes), what, "ask for fewer nodes at a time")
        scores = self._prepared(nodes, None)().logits
        assert scores is not None
        if among is None:
            return scores
        among = inputs.as_integers("classes", among, self.device)
        require(len(among) > 0, "classes is empty")
        for bad in among[~torch.isin(among, classes)][:1].tolist():
            raise InputError(f"class {bad} has not been learned")
        return scores.masked_fill(~torch.isin(classes.sort().values, among), -torch.inf)

    def _with_removed(self, result: Tensor, nodes: Any, value: float) -> Tensor:
        """`result` where the user wants it, with `value` in the rows of removed nodes."""
        if nodes is None and len(self.held.removed):
            result = result.index_fill(0, self.held.removed, value)
        return result.to(self._results)
