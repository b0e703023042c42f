"""Bringing a folder up to date with a snapshot, by writing only what is new."""

import os
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cgl_ext._errors import require
from cgl_ext.graph import Graph
from cgl_ext.state.folder import Folder, Manifest, Record, sealed
from cgl_ext.state.segments import extended, split_model
from cgl_ext.state.snapshot import Snapshot
from cgl_ext.state.stored_features import files_from

_SNAPSHOTS_KEPT = 3  # Each holds a few numbers a node.

Files = dict[str, list[Record]]


class Versions:
    """The versions of a state that one learner has loaded or saved, and so may replace.

    The last few keep their snapshot, against which a save finds what is new.
    """

    def __init__(self) -> None:
        self.by_checksum: dict[str, Snapshot | None] = {}

    def add(self, manifest: Manifest, snapshot: Snapshot) -> None:
        self.by_checksum.pop(manifest["checksum"], None)
        self.by_checksum[manifest["checksum"]] = replace(snapshot, model={})
        self.drop_snapshots(_SNAPSHOTS_KEPT)

    def drop_snapshots(self, kept: int = 0) -> None:
        self.by_checksum |= dict.fromkeys([*self.by_checksum][: -kept or None])


def save(
    snapshot: Snapshot, path: str | os.PathLike[str], versions: Versions, overwrite: bool = False
) -> None:
    """Make `snapshot` the state in the folder `path`, and add it to `versions`."""
    folder = Folder.at(path)
    with folder.writing() as present:
        require(
            present is None or overwrite or present["checksum"] in versions.by_checksum,
            f"{folder.path} holds a state that this learner has not loaded: another one, or its "
            "own with changes that were made elsewhere. Load it and learn again, save to another "
            "folder, or discard it with overwrite=True",
        )
        before, files = None, {}
        if present and all(folder.has(file) for part in present["files"].values() for file in part):
            before, files = versions.by_checksum.get(present["checksum"]), present["files"]
        manifest = sealed(_summary(snapshot) | {"files": _write(folder, snapshot, before, files)})
        versions.add(manifest, snapshot)  # First, or an interruption would disown the new state.
        folder.commit(manifest)


def _summary(snapshot: Snapshot) -> dict[str, Any]:
    names, graph = snapshot.names, snapshot.graph
    labels, counts = snapshot.labels.unique(return_counts=True)
    nodes = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    return {
        "learner": asdict(snapshot.recipe),
        "nodes": graph.num_nodes,
        "removed": len(snapshot.removed),
        "edges": graph.num_edges // (1 if graph.directed else 2),
        "features": snapshot.features.width,
        "hashed": snapshot.hashed,
        "dtype": str(snapshot.features.dtype).removeprefix("torch."),
        "classes": [
            {"label": label, "name": names.labels.get(label), "nodes": nodes.get(label, 0)}
            for label in snapshot.classes
        ],
        "options": names.options,
        "batches": snapshot.batches,
    }


def _write(folder: Folder, now: Snapshot, before: Snapshot | None, files: Files) -> Files:
    """List the files of `now`. A part that has only grown since `before` keeps its `files`."""
    # The parts that a later save removes first come first, where a reader gets to them soonest.
    listed = {"model": [folder.put("model", content) for content in split_model(now.model)]}
    listed |= _edges(folder, now, before, files)
    for part, news in (
        ("features", _features),
        ("texts", _texts),
        ("labels", _labels),
        ("ids", _ids),
    ):
        new = None if before is None else news(now, before)
        kept = [] if new is None else files.get(part, [])
        listed[part] = extended(folder, part, kept, news(now, None) if new is None else new)
    columns = {"features": now.names.features, "schema": now.names.schema}
    listed["columns"] = [] if now.names.features is None else [folder.put("columns", columns)]
    listed["removed"] = [folder.put("removed", now.removed)] if len(now.removed) else []
    return listed


def _edges(folder: Folder, now: Snapshot, before: Snapshot | None, files: Files) -> Files:
    trained, edges, later, since = now.trained_graph, [], [], None
    if before is not None and now.graph.follows(before.graph):
        untrained = trained is before.trained_graph
        if untrained or trained.follows(before.graph):
            edges, later, since = files["edges"], files["later_edges"], before.graph
    if since is None or not untrained:
        edges, later = extended(folder, "edges", edges + later, _gained(trained, since)), []
        since = trained
    later = extended(folder, "edges", later, _gained(now.graph, since))
    return {"edges": edges, "later_edges": later}


def _gained(graph: Graph, since: Graph | None) -> list[dict[str, Tensor]]:
    before = (0, 0) if since is None else (since.num_nodes, since.num_edges)
    return [] if (graph.num_nodes, graph.num_edges) == before else [graph.entries_since(since)]


# Each of these gives the contents of the files that a part has gained since `before`, or of all its
# files without `before`. It gives None if the part has changed in any other way.


def _features(now: Snapshot, before: Snapshot | None) -> Any:
    if before is None:
        return files_from(now.features, 0)
    grown = now.edition is before.edition
    return files_from(now.features, len(before.features)) if grown else None


def _texts(now: Snapshot, before: Snapshot | None) -> Any:
    old = () if before is None else before.texts
    return (each.runs for each in now.texts[len(old) :]) if now.texts[: len(old)] == old else None


def _labels(now: Snapshot, before: Snapshot | None) -> Any:
    old = now.labels[:0] if before is None else before.labels.to(now.labels.device)
    size = max(len(old), len(now.labels))
    old, labels = (pad(each, (0, size - len(each)), value=-1) for each in (old, now.labels))
    nodes = torch.nonzero(labels != old)[:, 0]
    if bool((old[nodes] >= 0).any()):
        return None
    return [{"nodes": nodes, "labels": labels[nodes]}] if len(nodes) else []


def _ids(now: Snapshot, before: Snapshot | None) -> Any:
    old, ids = [] if before is None else before.names.ids, now.names.ids
    if ids is not old and ids[: len(old)] != old:
        return None
    return [ids[len(old) :]] if len(ids) > len(old) else []
