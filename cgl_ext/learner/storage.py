"""`Learner.save` and `Learner.load`. The format is described in docs/state.md."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError, require
from cgl_ext.features import FeatureStore
from cgl_ext.graph import Graph
from cgl_ext.learner.folder import DamagedError, Folder, Manifest, Record, damaged, sealed
from cgl_ext.learner.names import Names
from cgl_ext.learner.recipe import from_recipe, recipe_of
from cgl_ext.learner.segments import (
    extended,
    join_labels,
    join_model,
    join_texts,
    replay_edges,
    split_model,
)
from cgl_ext.learner.stored_features import Verifier, chunk_of, files_from
from cgl_ext.learner.tree import map_tensors
from cgl_ext.nn.backbone import padded
from cgl_ext.strategies import Strategy

if TYPE_CHECKING:
    from cgl_ext.learner.learner import Learner

MAPPED_ABOVE = 1 << 27  # bytes of features
_MARKS_KEPT = 3  # each holds a few numbers a node

Place = str | os.PathLike[str] | Folder
Files = dict[str, list[Record]]


class _Mark(NamedTuple):
    """What a learner held when it was saved or loaded; the next save writes what came after."""

    graph: Graph
    trained_graph: Graph
    known: Tensor
    num_ids: int


def save(learner: Learner, place: Place, overwrite: bool = False) -> None:
    """Bring a folder up to date with `learner`, or start it."""
    folder = place if isinstance(place, Folder) else Folder(place)
    marks = learner.extras.get("saved", {})
    with folder.writing() as present:
        require(
            present is None or overwrite or present["checksum"] in marks,
            f"{folder.path} holds a state that this learner has not loaded: another one, or its "
            "own with batches that were added elsewhere. Load it and learn again, save to another "
            "folder, or discard it with overwrite=True",
        )
        mark, files = None, {}
        if present is not None:
            mark, files = marks.get(present["checksum"]), present["files"]
        if mark is None or not _continues(learner, mark, folder, files):
            mark, files = None, {}
        manifest = sealed(_summary(learner) | {"files": _write(learner, folder, mark, files)})
        _remember(learner, manifest)  # first: an interruption must not disown the new state
        folder.commit(manifest)


def load(
    kind: type[Learner],
    place: Place,
    device: str | torch.device,
    strategy: str | Strategy | None,
    backbone: str | nn.Module | None,
) -> Learner:
    """The learner that was saved in a folder."""
    folder = place if isinstance(place, Folder) else Folder(place)

    def fetch(manifest: Manifest, record: Record) -> Any:
        mapped = record["name"].startswith("features") and _is_mapped(manifest)
        return folder.get(record, deep=not mapped)

    manifest, parts = folder.read(fetch)
    try:
        learner = from_recipe(kind, manifest["learner"], device, strategy, backbone)
    except ValueError as error:
        raise InputError(f"cannot open the state in {folder.path}: {error}") from None
    with _consistent(folder):
        learner.features = _features(learner.features, manifest, parts["features"], folder)
        state, labels = join_model(parts["model"]), join_labels(parts["labels"])
        replay_edges(learner.growing, parts["edges"])
        state["labels"]["known"] = _known(labels, learner.num_nodes)
    try:
        learner.load_state_dict(state)
    except RuntimeError as error:
        if not manifest["learner"]["own_backbone"] and not manifest["learner"]["own_strategy"]:
            raise
        raise InputError(f"the weights in {folder.path} do not fit this model: {error}") from None
    with _consistent(folder):
        replay_edges(learner.growing, parts["later_edges"])
        counts = {manifest["nodes"], learner.num_nodes, len(learner.features)}
        require(len(counts) == 1, "its files disagree on the number of nodes")
    learner.batches = manifest["batches"]
    learner.extras["names"] = Names(
        join_texts(parts["ids"]),
        Names.of_classes(manifest["classes"]).labels,
        tuple(parts["columns"][0]) if parts["columns"] else None,
        manifest["options"],
    )
    _remember(learner, manifest)
    return learner


def _names(learner: Learner) -> Names:
    return learner.extras.get("names") or Names()


def _remember(learner: Learner, manifest: Manifest) -> None:
    """Record a version of the state as one that `learner` holds in full, and so may replace."""
    marks = learner.extras.setdefault("saved", {})
    mark = learner.graph, learner.trained_graph, learner.labels.known, len(_names(learner).ids)
    marks.pop(manifest["checksum"], None)
    marks[manifest["checksum"]] = _Mark(*mark)
    marks.update(dict.fromkeys([*marks][:-_MARKS_KEPT]))


def _continues(learner: Learner, mark: _Mark, folder: Folder, files: Files) -> bool:
    """Whether the folder's files are still there, and `learner` has only added to them."""
    trained, known = learner.trained_graph, learner.labels.known[: len(mark.known)]
    return (
        learner.graph.follows(mark.graph)
        and (trained is mark.trained_graph or trained.follows(mark.graph))
        and len(known) == len(mark.known)
        and bool(((known == mark.known) | (mark.known < 0)).all())
        and not any(folder.fault(file, deep=False) for part in files.values() for file in part)
    )


def _summary(learner: Learner) -> dict[str, Any]:
    names, graph = _names(learner), learner.graph
    labels = learner.classes.sort().values
    places = torch.bucketize(learner.labels.known, labels, right=True)  # 0 where unknown
    counts = places.bincount(minlength=len(labels) + 1)[1:]
    nodes = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    return {
        "learner": recipe_of(learner),
        "nodes": graph.num_nodes,
        "edges": graph.num_edges // (1 if graph.directed else 2),
        "features": learner.features.width,
        "classes": [
            {"label": label, "name": names.labels.get(label), "nodes": nodes[label]}
            for label in learner.classes.tolist()
        ],
        "options": names.options,
        "batches": learner.batches,
    }


def _write(learner: Learner, folder: Folder, mark: _Mark | None, files: Files) -> Files:
    """Write what came after `mark`, at which `files` were saved, and list all files."""
    names, state, trained = _names(learner), learner.state_dict(), learner.trained_graph
    known = state["labels"].pop("known")
    edges, later, since = files.get("edges", []), files.get("later_edges", []), None
    new_labels, old_nodes, old_ids = known >= 0, 0, 0
    if mark is not None:
        since, old_nodes, old_ids = mark.graph, mark.graph.num_nodes, mark.num_ids
        new_labels &= padded(mark.known, len(known), -1) < 0
    if mark is None or trained is not mark.trained_graph:
        edges, later = extended(folder, "edges", edges + later, _edges(trained, since)), []
        since = trained
    nodes, ids = new_labels.nonzero()[:, 0], [*names.ids[old_ids:]]
    new = {
        "features": files_from(learner.features, old_nodes),
        "labels": [{"nodes": nodes, "labels": known[nodes]}] if len(nodes) else [],
        "ids": [ids] if ids else [],
    }
    # The parts that a later save removes first come first, where a reader gets to them soonest.
    return {
        "model": [folder.put("model", content) for content in split_model(state)],
        "edges": edges,
        "later_edges": extended(folder, "edges", later, _edges(learner.graph, since)),
        **{part: extended(folder, part, files.get(part, []), new[part]) for part in new},
        "columns": [] if names.features is None else [folder.put("columns", names.features)],
    }


def _edges(graph: Graph, since: Graph | None) -> list[dict[str, Tensor]]:
    before = (0, 0) if since is None else (since.num_nodes, since.num_edges)
    return [] if (graph.num_nodes, graph.num_edges) == before else [graph.entries_since(since)]


def _is_mapped(manifest: Manifest) -> bool:
    return sum(file["bytes"] for file in manifest["files"]["features"]) > MAPPED_ABOVE


def _features(
    empty: FeatureStore, manifest: Manifest, files: list[Any], folder: Folder
) -> FeatureStore:
    features = replace(empty, width=manifest["features"])
    stored = [chunk for file in files for chunk in file]
    verifier = Verifier(stored, features, folder.path)
    if _is_mapped(manifest) and features.device.type == "cpu":
        return replace(features, chunks=tuple(map(chunk_of, stored)), verify=verifier)
    verifier.check_all()
    copies = map_tensors(stored, lambda tensor: tensor.to(features.device, copy=True))
    return replace(features, chunks=tuple(map(chunk_of, copies)))


def _known(labels: dict[str, Tensor], num_nodes: int) -> Tensor:
    nodes = labels["nodes"]
    require(bool(((nodes >= 0) & (nodes < num_nodes)).all()), "a labelled node is not in the graph")
    known = torch.full((int(nodes.max()) + 1 if len(nodes) else 0,), -1)
    return known.index_put_((nodes,), labels["labels"])


@contextmanager
def _consistent(folder: Folder) -> Iterator[None]:
    """Report files that are not laid out as ours, or do not agree, as damage."""
    try:
        yield
    except DamagedError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        reason = str(error) if isinstance(error, ValueError) else f"a file is malformed ({error!r})"
        raise damaged(folder.path, reason) from error
