"""Reading a snapshot from a folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.features import FeatureStore
from cgl_ext.graph import GrowingGraph
from cgl_ext.state.content import Content
from cgl_ext.state.folder import DamagedError, Folder, Manifest, Record, damaged
from cgl_ext.state.migrations import upgraded_columns, upgraded_manifest, upgraded_model
from cgl_ext.state.names import Names
from cgl_ext.state.saving import Versions
from cgl_ext.state.segments import join_labels, join_lists, join_model, replay_edges
from cgl_ext.state.snapshot import Recipe, Snapshot
from cgl_ext.state.stored_features import BlockReader
from cgl_ext.state.texts import Run, Texts

DEFERRED_ABOVE = 1 << 22  # bytes of a file of features or texts
_OPEN_AT_MOST = 128  # files, well under the usual limit of a process


class Loaded(NamedTuple):
    snapshot: Snapshot  # Its labels and its model are on the CPU.
    growing: GrowingGraph  # goes on from the snapshot's graph
    versions: Versions


def load(path: str | os.PathLike[str], device: torch.device) -> Loaded:
    """The state in the folder `path`. Large features and texts are read when they are needed."""
    folder = Folder.at(path)
    deferred: list[Record] = []

    def fetch(record: Record) -> Any:
        if not record["name"].startswith(("features", "texts")):
            return folder.get(record)
        if record["bytes"] <= DEFERRED_ABOVE or len(deferred) == _OPEN_AT_MOST:
            return Content(folder.checked(record))
        deferred.append(record)
        return folder.open(record)

    manifest, parts = folder.read(fetch)
    with _consistent(folder):
        manifest = upgraded_manifest(manifest)
        recipe = Recipe(**manifest["learner"])
        growing = GrowingGraph(recipe.directed, device)
        replay_edges(growing, parts["edges"])
        trained_graph = growing.graph
        replay_edges(growing, parts["later_edges"])
        features = _features(manifest, parts["features"], folder, device, bool(deferred))
        count = manifest["nodes"]
        agree = growing.graph.num_nodes == len(features) == count
        require(agree, "its files disagree on the number of nodes")
        labels = join_labels(parts["labels"])
        nodes = _checked_nodes(labels["nodes"], count)
        known = torch.full((int(nodes.max()) + 1 if len(nodes) else 0,), -1)
        texts = zip(manifest["files"]["texts"], parts.get("texts", ()), strict=True)
        snapshot = Snapshot(
            recipe=recipe,
            graph=growing.graph,
            trained_graph=trained_graph,
            features=features,
            hashed=manifest["hashed"],
            edition=object(),
            texts=tuple(Texts(partial(_runs, folder.path, *file)) for file in texts),
            labels=known.index_put_((nodes,), labels["labels"]),
            classes=[each["label"] for each in manifest["classes"]],
            removed=_checked_nodes(torch.cat([nodes[:0], *parts.get("removed", ())]), count),
            names=replace(names_in(manifest, parts["columns"]), ids=join_lists(parts["ids"])),
            batches=tuple(manifest["batches"]),
            model=upgraded_model(manifest, join_model(parts["model"])),
        )
    versions = Versions()
    versions.add(manifest, snapshot)
    return Loaded(snapshot, growing, versions)


def names_in(manifest: Manifest, columns: list[Any]) -> Names:
    """All names but the ids, from a manifest and the content of its files of columns."""
    found = upgraded_columns(manifest, columns[0]) if columns else {}
    return Names(
        labels={each["label"]: each["name"] for each in manifest["classes"] if each["name"]},
        features=None if found.get("features") is None else tuple(found["features"]),
        schema=found.get("schema"),
        options=manifest["options"],
    )


def _features(
    manifest: Manifest, files: list[Content], folder: Folder, device: torch.device, defer: bool
) -> FeatureStore:
    dtype = {"float32": torch.float32, "float64": torch.float64}[manifest["dtype"]]
    features = FeatureStore(manifest["features"], dtype, device)
    reader = BlockReader(files, features, folder.path)
    if defer and device.type == "cpu":
        return replace(features, chunks=tuple(reader.chunks), verify=reader)
    reader.read()
    return replace(features, chunks=tuple(chunk.to(device) for chunk in reader.chunks))


def _runs(state: Path, record: Record, content: Content) -> list[Run]:
    return json.loads(Folder(state).checked(record, content))


def _checked_nodes(nodes: Tensor, num_nodes: int) -> Tensor:
    require(bool(((nodes >= 0) & (nodes < num_nodes)).all()), "it lists a node that it lacks")
    return nodes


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
