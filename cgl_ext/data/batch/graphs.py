"""Whole graphs as tables: NetworkX graphs, their file formats, `.npz` files and edge lists."""

import io
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cgl_ext._errors import InputError, require
from cgl_ext.data.batch.cells import Cells, quoted
from cgl_ext.data.batch.edges import ENDS, adjacency, edge_table, open_edges
from cgl_ext.data.batch.features import Array
from cgl_ext.data.batch.frames import cells_of
from cgl_ext.data.batch.ids import joined
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.opening import GRAPH_FORMATS
from cgl_ext.data.batch.progress import progress
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Content, read_content, suffix_of
from cgl_ext.data.errors import reading
from cgl_ext.data.npz import read_npz


@dataclass(frozen=True, eq=False)
class GraphTables:
    """A graph's nodes and edges, its features if they are an array, and whether it is directed."""

    nodes: Sheet
    edges: Sheet
    features: Array | None = None
    directed: bool | None = None


def read_graph(graph: Any, context: Context) -> GraphTables:
    """Read a path or a NetworkX graph."""
    if not isinstance(graph, str | os.PathLike):
        import networkx as nx

        kind = type(graph).__name__
        require(
            isinstance(graph, nx.Graph), f"graph must be a path or a NetworkX graph, not {kind}"
        )
        return _from_networkx(graph, "the NetworkX graph")
    if suffix_of(graph) == ".npz":
        return _from_npz(Path(graph).expanduser())
    content = read_content(graph)
    if content.suffix in GRAPH_FORMATS:
        return _from_networkx(_parsed(content), content.name)
    if content.suffix == ".mtx":
        matrix = adjacency(content)
        ids = pa.array(np.arange(1, matrix.shape[0] + 1))
        edges = edge_table(content.name, ids.take(matrix.row), ids.take(matrix.col))
        return GraphTables(_node_table(content.name, ids, {}), edges)
    edges = open_edges(content, context)
    ends = joined([edges.ids(role) for role in ENDS])
    for role in ENDS:
        edges.refuse_line_breaks(role)
    return GraphTables(_node_table(content.name, ends.unique(), {}), edges)


def _node_table(name: str, ids: Cells, attributes: dict[str, Cells]) -> Sheet:
    return Sheet(
        name,
        ["", *attributes],
        [ids, *attributes.values()],
        lambda row: f"{name}, node {quoted(str(ids[row].as_py()))}",
        {"id": 0},
        may_lack_columns=True,
    )


def _from_npz(path: Path) -> GraphTables:
    data, name = read_npz(path), str(path)
    y, ends = data.y.numpy(), data.edge_index.numpy()
    nodes = _node_table(name, pa.array(np.arange(len(y))), {"label": pa.array(y, mask=y < 0)})
    x: Any = data.x
    features = Array(name, x if hasattr(x, "tocsr") else x.numpy())
    edges = edge_table(name, pa.array(ends[0]), pa.array(ends[1]))
    return GraphTables(replace(nodes, roles={"id": 0, "label": 1}), edges, features)


def _parsed(content: Content) -> Any:
    import networkx as nx

    with reading(content.name), progress(f"Parsing {content.name}"):
        try:
            if content.suffix == ".gml":
                return _named_by_labels(nx.parse_gml(content.utf8(None, []).decode(), label=None))
            if content.suffix == ".gexf":
                return _without_id_labels(nx.read_gexf(io.BytesIO(content.data)))
            return nx.read_graphml(io.BytesIO(content.data))
        except InputError:
            raise
        # NetworkX lets the errors of its XML parser and of its conversions through.
        except (nx.NetworkXError, SyntaxError, ValueError, LookupError, TypeError) as error:
            kind = content.suffix[1:].upper()
            raise InputError(f"this cannot be read as {kind} ({error})") from None


def _named_by_labels(graph: Any) -> Any:
    """In GML the id is a number, and `label` is the node's name if every node has its own."""
    import networkx as nx

    names = {node: str(name) for node, name in graph.nodes(data="label") if name is not None}
    if len({*names.values()}) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, names)


def _without_id_labels(graph: Any) -> Any:
    """GEXF needs a label on every node, so its writers fill in the id where there is none."""
    counts = Counter(label for _, label in graph.nodes(data="label"))
    for node, attributes in graph.nodes(data=True):
        if attributes.get("label") == node and counts[node] == 1:
            del attributes["label"]
    return graph


def _from_networkx(graph: Any, name: str) -> GraphTables:
    defaults = graph.graph.get("node_default", {})
    rows = [defaults | attributes for _, attributes in graph.nodes(data=True)]
    # An attribute that is a dict, as GEXF's "viz" and GML's "graphics" are, says how to draw.
    keys = {
        key: None for row in rows for key, cell in row.items() if not isinstance(cell, dict | None)
    }
    attributes = {str(key): cells_of([row.get(key) for row in rows]) for key in keys if key != "id"}
    ids = cells_of([node if isinstance(node, str | int | float) else str(node) for node in graph])
    position = {node: at for at, node in enumerate(graph)}
    ends = np.array([(position[a], position[b]) for a, b in graph.edges()], np.int64).reshape(-1, 2)
    edges = edge_table(name, ids.take(ends[:, 0]), ids.take(ends[:, 1]))
    return GraphTables(_node_table(name, ids, attributes), edges, directed=graph.is_directed())
