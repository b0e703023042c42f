"""All that a learner has been given and still holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cgl_ext._errors import InputError, require
from cgl_ext.features import Chunk, FeatureStore, SparseRows
from cgl_ext.graph import Graph
from cgl_ext.learner import rows
from cgl_ext.learner.labels import Labels
from cgl_ext.nn.backbone import padded
from cgl_ext.state.names import Names
from cgl_ext.state.snapshot import BatchRecord
from cgl_ext.state.texts import Texts, whole_columns

Where = Callable[[int], str]  # gives the file and the line of the label at an index


@dataclass(frozen=True, eq=False)
class Holdings:
    """Immutable, so that undoing a change is going back to the earlier one.

    The fields mean what they do in a `Snapshot`.
    """

    graph: Graph
    trained_graph: Graph
    features: FeatureStore
    labels: Labels
    removed: Tensor
    hashed: int = 0
    edition: object = field(default_factory=object)
    texts: tuple[Texts, ...] = ()
    names: Names = field(default_factory=Names)
    batches: tuple[BatchRecord, ...] = ()

    @staticmethod
    def none(graph: Graph, dtype: torch.dtype) -> Holdings:
        labels = Labels.none(graph.device)
        return Holdings(graph, graph, FeatureStore(0, dtype, graph.device), labels, labels.known)

    @property
    def from_tables(self) -> bool:
        """Whether any nodes came with ids."""
        return bool(self.names.ids)

    def all_names(self) -> Names:
        """The names, with one for every class and for every node that is not removed."""
        names = self.names.completed(len(self.features), self.labels.classes.tolist())
        if names.ids is not self.names.ids:
            for node in self.removed.tolist():
                names.ids[node] = None
        return names

    def removed_mask(self) -> Tensor:
        mask = torch.zeros(self.graph.num_nodes, dtype=torch.bool, device=self.graph.device)
        return mask.index_fill_(0, self.removed, True)

    def require_present(self, nodes: Tensor, name: str) -> None:
        """Refuse removed nodes among those of the argument `name`."""
        if len(self.removed):
            for node in nodes[torch.isin(nodes, self.removed)][:1].tolist():
                raise InputError(f"{name} has node {node}, which was removed")

    def new_labels(
        self, nodes: Tensor, given: Tensor, where: Where | None
    ) -> tuple[Tensor, Tensor]:
        """Of some nodes and their labels, those that are new, by ascending node.

        A label that differs from an earlier one is refused, in the user's own words given `where`.
        """
        order = torch.nonzero(given >= 0)[:, 0]
        order = order[nodes[order].argsort(stable=True)]
        nodes, given = nodes[order], given[order]
        if not len(nodes):
            return nodes, given
        self.require_present(nodes, "labels")
        earlier = padded(self.labels.known, len(self.features), -1)[nodes]
        earlier[1:] = torch.where(nodes[1:] == nodes[:-1], given[:-1], earlier[1:])
        for at in ((earlier >= 0) & (earlier != given)).nonzero()[:1, 0].tolist():
            place, words = "", [int(each[at]) for each in (nodes, earlier, given)]
            if where:
                place = f"{where(int(order[at]))}: "
                words = [self.names.ids[words[0]], *map(self.names.labels.get, words[1:])]  # type: ignore[list-item]
            node, old, new = (json.dumps(word, ensure_ascii=False) for word in words)
            raise InputError(
                f"{place}node {node} is labelled {old} already, not {new}; "
                "a label is corrected with update"
            )
        return nodes[earlier < 0], given[earlier < 0]

    def appended(self, chunk: Chunk) -> Holdings:
        """With the features of some new nodes."""
        if not len(chunk):
            return self
        held, chunk = self._of_one_type(chunk)
        return replace(held, features=replace(held.features, width=chunk.shape[1]).append(chunk))

    def edited(self, nodes: Tensor, chunk: Chunk) -> Holdings:
        """With other features for some distinct nodes."""
        if not len(nodes):
            return self
        held, chunk = self._of_one_type(chunk)
        return replace(held, features=rows.with_rows(held.features, nodes, chunk), edition=object())

    def beside_hashed(self, numbers: Chunk, nodes: Tensor | None = None) -> Chunk:
        """Whole rows from the `numbers` of known `nodes`, or of new ones, which have no text."""
        count = self.features.width - self.hashed
        require(
            not len(self.features) or not len(numbers) or numbers.shape[1] == count,
            f"x has {numbers.shape[1]} features, but earlier batches had {count}",
        )
        if not self.hashed:
            return numbers
        parts = [rows.entries_of(rows.cast(numbers, torch.float64))]
        if nodes is not None:
            row, column, value = rows.entries_of(self.features.sparse(nodes))
            parts.append((row[column >= count], column[column >= count], value[column >= count]))
        whole = rows.from_entries(parts, (len(numbers), self.features.width))
        return rows.cast(whole, rows.values_of(numbers).dtype)

    def relabelled(self, nodes: Tensor, given: Tensor) -> Holdings:
        """With these labels, of which -1 is none. A class without a node goes, with its name."""
        labels = self.labels.corrected(nodes, given)
        kept = {*labels.classes.tolist()}
        named = {label: name for label, name in self.names.labels.items() if label in kept}
        return replace(self, labels=labels, names=replace(self.names, labels=named))

    def without(self, nodes: Tensor) -> Holdings:
        """With no id, feature or label left of some distinct nodes. The graph is the caller's."""
        if not len(nodes):
            return self
        features, ids = self.features, [*self.names.ids]
        columns = whole_columns(self.texts, len(features))
        for node in nodes.tolist():
            if node < len(ids):
                ids[node] = None
            for cells in columns.values():
                cells[node] = ""
        values = torch.empty(0, dtype=features.dtype, device=features.device)
        zeros = SparseRows(nodes.new_zeros(len(nodes) + 1), nodes[:0].int(), values, features.width)
        held = replace(
            self.edited(nodes, zeros),
            names=replace(self.names, ids=ids),
            texts=Texts.of(0, columns),
            removed=torch.cat([self.removed, nodes]).sort().values,
        )
        return held.relabelled(nodes, torch.full_like(nodes, -1))

    def _of_one_type(self, chunk: Chunk) -> tuple[Holdings, Chunk]:
        """Both in float64 if either is."""
        features = self.features
        dtype = torch.promote_types(features.dtype, rows.values_of(chunk).dtype)
        if dtype == features.dtype:
            return self, rows.cast(chunk, dtype)
        chunks = tuple(rows.cast(old, dtype) for old in rows.chunks_of(features))
        wider = replace(features, dtype=dtype, chunks=chunks, verify=None)
        return replace(self, features=wider, edition=object()), chunk
