"""One batch of a user's files, checked against the batches before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.data.batch.cells import Where, as_text, flags
from cgl_ext.data.batch.columns import read_columns
from cgl_ext.data.batch.edges import locate_edges, open_edges
from cgl_ext.data.batch.features import FeatureFile, open_features, read_features
from cgl_ext.data.batch.graphs import GraphTables, read_graph
from cgl_ext.data.batch.ids import Ids, find, joined
from cgl_ext.data.batch.known import Context, Known
from cgl_ext.data.batch.label_copies import refuse_label_copies
from cgl_ext.data.batch.labels import Given, label_tables, merge_labels
from cgl_ext.data.batch.nodes import NodeTable, describe, new_ids, open_nodes, refuse_absent_columns
from cgl_ext.data.batch.schema import Schema
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Sources, each, short_names
from cgl_ext.data.batch.values import Values
from cgl_ext.data.options import FileOptions


@dataclass(frozen=True, eq=False)
class Batch:
    """What one batch of files adds. Positions count all nodes so far, in order of arrival.

    Attributes:
        id_cells: The new nodes' ids in the files' order, as a pyarrow array.
        values: Their raw features; None without new nodes.
        schema: The feature columns from now on; None while no node has come.
        edge_index: The new edges as int64 positions, `[2, edges]`.
        label_nodes: The int64 positions of the nodes that this batch labels, each once.
        labels: Their classes' names, an object array of strings.
        where_label: Gives the file and line of `labels[i]`.
        directed: What a graph file says of its edges; None for tables.
        files: A short name for each source.
        notes: What the user should be told, such as a column that was not used.
    """

    id_cells: Ids
    values: Values | None
    schema: Schema | None
    edge_index: Tensor
    label_nodes: np.ndarray
    labels: np.ndarray
    where_label: Where
    directed: bool | None
    files: list[str]
    notes: list[str]

    @cached_property
    def ids(self) -> np.ndarray:
        """The new nodes' ids as an object array of strings."""
        return self.id_cells.to_numpy(zero_copy_only=False)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.schema is None else self.schema.names

    @cached_property
    def x(self) -> Tensor | sp.csr_array | None:
        """The new nodes' encoded features, with NaN for a gap: see `Schema.matrix`."""
        if self.schema is None or self.values is None:
            return None
        x = self.schema.matrix(self.values)
        return torch.from_numpy(x) if isinstance(x, np.ndarray) else x


def read_batch(
    *,
    nodes: Sources = None,
    edges: Sources = None,
    features: Sources = None,
    labels: Sources = None,
    graph: Any = None,
    known: Known | None = None,
    options: FileOptions | None = None,
) -> Batch:
    """Read a batch. A fault is an `InputError` with its file and line.

    Each table is a path or a DataFrame, or a list of those, and any may be left out.

    Args:
        nodes: The new nodes: ids, and optionally labels, times and feature columns.
        edges: Pairs of ids, of new or earlier nodes.
        features: The new nodes' features, if `nodes` does not hold them.
        labels: Ids with labels, of new or earlier nodes.
        graph: Nodes and edges together: a NetworkX graph, or the path of a graph or an edge list.
            Beside `nodes`, only its edges are used.
        known: The batches so far; none by default.
        options: Column names and spellings.
    """
    context = Context(known or Known.of(), options or FileOptions())
    return read_tables(nodes, edges, features, labels, graph, context)[0]


def read_tables(
    nodes: Sources,
    edges: Sources,
    features: Sources,
    labels: Sources,
    graph: Any,
    context: Context,
    aside: Sequence[str] = (),
) -> tuple[Batch, list[NodeTable], list[Sheet]]:
    """The batch, with its tables of nodes and edges. Columns named in `aside` are no features."""
    before, feature_sources = context.known, each(features, "features")
    tables = [describe(sheet, context, aside) for sheet in open_nodes(nodes, context)]
    given: list[Given] = []
    files: list[FeatureFile] = []
    whole = None if graph is None else read_graph(graph, context)
    if whole and tables:
        context.notes += whole.nodes.unused(whole.nodes.others(context.options.ignore))
    elif whole:
        tables = [_new_in_graph(whole, context, given)]
        files = [whole.features] if whole.features and not feature_sources else []
    require(bool(tables) or not feature_sources, "features need a file of nodes")
    sought = [f"in {' or '.join(table.sheet.name for table in tables)}"] * bool(tables)
    context.looked = " or ".join(
        sought + ["in an earlier batch"] * (before.num_nodes > 0 or not tables)
    )

    if tables and context.schema is None:
        refuse_absent_columns(
            tables[0].sheet, context, not feature_sources, not each(labels, "labels")
        )
    ids = new_ids(tables, context)
    if len(ids):
        files += [open_features(source, ids, context) for source in feature_sources]
    values = _values(tables, files, ids, context) if len(ids) else None
    context.known = replace(context.known, ids=joined([before.ids, ids]))
    sheets = [open_edges(source, context) for source in each(edges, "edges")]
    ends, sheets = locate_edges([whole.edges, *sheets] if whole else sheets, context)

    start = before.num_nodes
    for table in tables:
        if table.label is not None:
            given.append((table.sheet, table.label, start + np.arange(len(table.sheet))))
        start += len(table.sheet)
    given += label_tables(labels, context)
    if not given and len(ids) and not before.num_nodes:
        name = tables[0].sheet.name
        context.notes.append(f'{name}: there is no column "label"; --label-column names another')
    merged = merge_labels(given, context)
    if values is not None and all(isinstance(file, tuple) for file in files):
        refuse_label_copies(tables[0].sheet.name, values, merged, context)
    batch = Batch(
        ids,
        values,
        context.schema,
        torch.from_numpy(ends),
        merged.nodes,
        merged.names,
        merged.where,
        whole.directed if whole else None,
        short_names(graph, nodes, edges, features, labels),
        context.notes,
    )
    return batch, tables, sheets


def _new_in_graph(graph: GraphTables, context: Context, given: list[Given]) -> NodeTable:
    """A graph must list the earlier nodes that its edges reach. They may bring a label only."""
    table = describe(graph.nodes, context)
    positions = find(table.sheet.ids(), context.known.ids)
    old = (positions >= 0) & (graph.features is None)
    for column in table.features if old.any() else ():
        old &= flags(as_text(table.sheet.columns[column]).is_null())
    if table.label is not None:
        given.append((table.sheet.filter(old), table.label, positions[old]))
    return replace(table, sheet=table.sheet.filter(~old))


def _values(
    tables: list[NodeTable], files: list[FeatureFile], ids: Ids, context: Context
) -> Values:
    if files:
        for table in tables:
            context.notes += table.sheet.unused(table.features)
        return read_features(files, ids, context)
    return read_columns([table.part for table in tables if len(table.sheet)], context)
