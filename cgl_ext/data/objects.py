"""Graphs that are already in memory as objects of PyG or ogb, neither of which is imported."""

from typing import Any

from cgl_ext._errors import InputError
from cgl_ext.data.dataset import Dataset


def from_object(source: Any) -> Dataset:
    """Convert a PyG `Data`, or a PyG or ogb data set of one graph.

    Both libraries list an undirected edge twice, so following the listed directions is right.
    """
    name = str(getattr(source, "name", None) or type(source).__name__)
    if hasattr(source, "graph") and hasattr(source, "labels") and isinstance(source.graph, dict):
        graph = source.graph  # ogb's NodePropPredDataset
        parts = {"x": graph.get("node_feat"), "edge_index": graph.get("edge_index")}
        parts["y"], time = source.labels, graph.get("node_year")
    else:
        graph = _only_graph(source, name)
        parts = {key: getattr(graph, key, None) for key in ("x", "edge_index", "y")}
        times = (getattr(graph, key, None) for key in ("node_year", "time"))
        # PyG's `time` may belong to the edges instead.
        time = next((t for t in times if t is not None and len(t) == graph.num_nodes), None)
    if missing := [key for key, part in parts.items() if part is None]:
        raise InputError(f"{name} has no {' and no '.join(missing)}")
    return Dataset.of(name, **parts, time=time, directed=True)


def _only_graph(source: Any, name: str) -> Any:
    if hasattr(source, "processed_dir"):  # a PyG data set; indexing applies its transform
        if len(source) != 1:
            raise InputError(f"{name} holds {len(source)} graphs; pass one of them")
        return source[0]
    if not hasattr(source, "edge_index"):
        raise TypeError(
            "a data set is a name, a path, a Dataset, a PyG Data or an ogb data set, "
            f"not {type(source).__name__}"
        )
    return source
