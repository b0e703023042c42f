"""Learning, correcting and removing from users' tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.batch import Batch, FileOptions, Sources, read_batch, read_removal, read_update
from cgl_ext.learner import Learner
from cgl_ext.learner.holdings import Holdings
from cgl_ext.learner.loop import Progress
from cgl_ext.nn.backbone import padded
from cgl_ext.state.names import Names
from cgl_ext.state.texts import Texts, whole_columns
from cgl_ext.tabular.known import BUCKETS, cells_of, known_to, rows_of, values_at, with_columns


@dataclass(frozen=True)
class Addition:
    """A batch that has been read and checked for a learner, which has not changed yet."""

    batch: Batch
    held: Holdings  # with the new nodes' features and names
    edges: Tensor
    nodes: Tensor
    labels: Tensor

    @staticmethod
    @torch.inference_mode(False)
    def read(learner: Learner, options: FileOptions | None, **sources: Sources) -> Addition:
        require(_any(sources), "give at least one file: --nodes, --edges, --labels or --graph")
        names, known, options = known_to(learner, options)
        batch = read_batch(**sources, known=known, options=options)
        names, labels = _numbered(with_columns(names, batch.schema, options), batch.labels)
        held = replace(learner.held, names=replace(names, ids=[*names.ids, *batch.ids]))
        if batch.values is not None and batch.schema is not None:
            held = replace(
                held.appended(rows_of(batch.values, batch.schema, learner)),
                hashed=BUCKETS * batch.schema.hashes,
                texts=held.texts + Texts.of(learner.num_nodes, cells_of(batch.values)),
            )
        edges, device = batch.edge_index, learner.device
        if learner.graph.directed and batch.directed is False:
            edges = torch.cat([edges, edges.flip(0)], 1)
        nodes = torch.tensor(batch.label_nodes, device=device)
        return Addition(batch, held, edges.to(device), nodes, labels.to(device))

    def new_labels(self) -> int:
        """How many labels are new. One that contradicts an earlier one is refused."""
        return len(self.held.new_labels(self.nodes, self.labels, self.batch.where_label)[0])

    def learn(self, learner: Learner, progress: Progress | None) -> list[str]:
        """Change the learner, and return notes for the user."""
        batch, notes = self.batch, [*self.batch.notes]
        parts = self.held, self.edges, self.nodes, self.labels
        learner.add(*parts, where=batch.where_label, files=batch.files, progress=progress)
        added = learner.batches[-1]
        if self.edges.numel() + len(self.nodes) and not (
            added["nodes"] or added["edges"] or added["labels"]
        ):
            notes.append("every edge and label of this batch was learned before")
        if batch.directed and not learner.graph.directed:
            notes.append("the graph is directed, but its edges go both ways without --directed")
        return notes


def learn_files(
    learner: Learner,
    *,
    nodes: Sources = None,
    edges: Sources = None,
    features: Sources = None,
    labels: Sources = None,
    graph: Any = None,
    options: FileOptions | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Learn one batch of tables, as `cgl learn` does, and return notes for the user.

    Each table is a path, a DataFrame or a list of those; `graph` is a path or a NetworkX graph.
    What `options` says about columns and labels holds for later batches too. A fault is an
    `InputError` with its file and line, and leaves the learner as it was.
    """
    sources = {"nodes": nodes, "edges": edges, "features": features, "labels": labels}
    return Addition.read(learner, options, **sources, graph=graph).learn(learner, progress)


@torch.inference_mode(False)
def update_files(
    learner: Learner,
    *,
    nodes: Sources = None,
    features: Sources = None,
    labels: Sources = None,
    options: FileOptions | None = None,
) -> list[str]:
    """Correct known nodes, as `cgl update` does, and return notes for the user.

    Only the columns that a table has change. An empty cell is a gap, or withdraws the label.
    """
    learner.require_undoable("update")
    sources = {"nodes": nodes, "features": features, "labels": labels}
    require(_any(sources), "give at least one file: --nodes or --labels")
    names, known, options = known_to(learner, options)
    update = read_update(**sources, known=known, options=options)
    names, given = _numbered(with_columns(names, update.schema, options), update.labels)
    held, device = replace(learner.held, names=names), learner.device
    edited = held.removed[:0]
    for change in update.changes:
        assert update.schema is not None
        texts = whole_columns(held.texts, learner.num_nodes)
        values = values_at(held, texts, change.nodes).updated(np.arange(len(change.nodes)), change)
        if change.values.texts:
            for name, cells in cells_of(values).items():
                column = texts.setdefault(name, [""] * learner.num_nodes)
                for node, cell in zip(change.nodes.tolist(), cells, strict=True):
                    column[node] = cell
            held = replace(held, texts=Texts.of(0, texts))
        at = torch.tensor(change.nodes, device=device)
        held, edited = (
            held.edited(at, rows_of(values, update.schema, learner)),
            torch.cat([edited, at]),
        )
    labelled = torch.tensor(update.label_nodes, device=device)
    earlier, given = padded(held.labels.known, learner.num_nodes, -1)[labelled], given.to(device)
    learner.amend(held.relabelled(labelled, given), edited.unique())
    withdrawn = int(((earlier >= 0) & (given < 0)).sum())
    return update.notes + [f"labels withdrawn by an empty cell: {withdrawn:,}"] * (withdrawn > 0)


def remove_files(
    learner: Learner,
    *,
    nodes: Sources = None,
    edges: Sources = None,
    options: FileOptions | None = None,
) -> list[str]:
    """Forget the listed nodes and edges, as `cgl remove` does, and return notes for the user."""
    learner.require_undoable("remove")
    sources = {"nodes": nodes, "edges": edges}
    require(_any(sources), "give at least one file: --nodes or --edges")
    _, known, options = known_to(learner, options)
    removal = read_removal(**sources, known=known, options=options)
    source, target = removal.edge_index.to(learner.device).long()
    present, count = learner.graph.edge_index(), learner.num_nodes
    absent = int((~torch.isin(source * count + target, present[0] * count + present[1])).sum())
    learner.remove(removal.nodes, removal.edge_index)
    notes = [f"{absent:,} of the {len(source):,} listed edges were not in the graph"] * (absent > 0)
    return [*removal.notes, *notes]


def _any(sources: dict[str, Sources]) -> bool:
    return any(
        each is not None and not (type(each) is list and not each) for each in sources.values()
    )


def _numbered(names: Names, labels: np.ndarray) -> tuple[Names, Tensor]:
    """The names with any new classes, and each label's number. The empty label is -1."""
    codes, texts = pd.factorize(labels)
    names = names.with_labels(text for text in texts if text)
    numbers = {name: label for label, name in names.labels.items()} | {"": -1}
    return names, torch.tensor([numbers[text] for text in texts], dtype=torch.int64)[codes]
