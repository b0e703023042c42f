"""Graphs that are already in memory as objects of PyG or ogb, neither of which is imported."""

from pathlib import Path
from typing import Any

import numpy as np

from cgl_ext._errors import InputError
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.ogb_raw import read_ogb_split


def from_object(source: Any) -> Dataset:
    """Convert a PyG `Data`, or a PyG or ogb data set of one graph.

    Both libraries list an undirected edge twice, so following the listed directions is right.
    """
    name = str(getattr(source, "name", None) or type(source).__name__)
    if hasattr(source, "labels") and isinstance(getattr(source, "graph", None), dict):
        graph = source.graph  # This is ogb's NodePropPredDataset.
        parts = {"x": graph.get("node_feat"), "edge_index": graph.get("edge_index")}
        parts |= {"y": source.labels, "time": graph.get("node_year")}
    else:
        parts = _parts(_only_graph(source, name), name)
    if missing := [key for key in ("edge_index", "y") if parts[key] is None]:
        raise InputError(f"{name} has no {' and no '.join(missing)}")
    nodes = len(parts["y"])
    if parts["x"] is None:
        parts["x"] = np.empty((nodes, 0), np.float32)
    if hasattr(source, "get_idx_split"):
        parts |= {"split": read_ogb_split(Path(source.root), nodes), "benchmark": True}
    return Dataset.of(name, **parts, directed=True)


def _parts(graph: Any, name: str) -> dict[str, Any]:
    """The attributes of a PyG `Data`, under the names of a `Dataset`'s."""
    parts = {key: getattr(graph, key, None) for key in ("x", "edge_index", "y")}
    edges = 0 if parts["edge_index"] is None else len(parts["edge_index"][0])
    # PyG's `time` belongs to the nodes or to the edges, and any name may describe the whole graph.
    for key in ("edge_time", "time", "task", "split"):
        values: Any = getattr(graph, key, None)
        if key != "edge_time" and np.shape(values)[:1] == (graph.num_nodes,):
            parts[key] = values
        elif key.endswith("time") and np.shape(values)[:1] == (edges,):
            parts.setdefault("edge_time", values)
    if (years := getattr(graph, "node_year", None)) is not None:
        parts["time"] = years
    train, val, test = (getattr(graph, f"{part}_mask", None) for part in ("train", "val", "test"))
    if train is not None:
        parts["split"] = train, val, test
    return parts


def _only_graph(source: Any, name: str) -> Any:
    if hasattr(source, "processed_dir"):  # Indexing a PyG data set applies its transform.
        if len(source) != 1:
            raise InputError(f"{name} holds {len(source)} graphs; pass one of them")
        return source[0]
    if not hasattr(source, "edge_index"):
        raise TypeError(
            "a data set is a name, a path, a Dataset, a PyG Data or an ogb data set, "
            f"not {type(source).__name__}"
        )
    return source
