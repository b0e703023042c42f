"""The two ways in which a learner's model follows what the learner holds.

Both classes have the same methods. Their scores have a column for each of `labels.classes`.
"""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgl_ext._memory import check_fits
from cgl_ext.features import FeatureStore
from cgl_ext.learner.encoding import Encoding
from cgl_ext.learner.holdings import Holdings
from cgl_ext.learner.labels import Labels
from cgl_ext.learner.rows import chunks_of, values_of, with_rows
from cgl_ext.learner.tasks import Trainer
from cgl_ext.nn.backbone import Outputs, padded
from cgl_ext.nn.field import View
from cgl_ext.state.tree import map_tensors
from cgl_ext.strategies.closed_form.present import Change, Present, Refitting


class ByRefitting:
    """The model is a function of today's holdings, so it can follow any change."""

    def __init__(self, strategy: Refitting, seed: int) -> None:
        self.strategy, self.seed = strategy, seed
        self._keys: tuple[list[str | None], Tensor] | None = None  # Ids, and their hashes.

    def learn(
        self, before: Holdings, now: Holdings, nodes: Tensor, given: Tensor, **_: Any
    ) -> Holdings:
        """Follow a batch that took `before` to `now`, and gives `nodes` their first labels."""
        if len(nodes):
            now = replace(now, labels=now.labels.corrected(nodes, given).with_empty_task())
        return self.follow(before, now, nodes[:0])

    def follow(self, before: Holdings | None, now: Holdings, edited: Tensor) -> Holdings:
        """Follow a change that removed nothing, or without `before` start over."""
        if not len(now.labels.classes):
            self.strategy.state = {}
        elif (
            before is not None
            and torch.equal(before.labels.classes, now.labels.classes)
            and before.from_tables == now.from_tables
        ):
            change = Change(self._present(before), edited)
            self.strategy.fit(self._present(now), change)
        else:
            self.strategy.fit(self._present(now), None)
        return replace(now, trained_graph=now.graph)

    def prepare(
        self, held: Holdings, scored: Tensor | None, embedded: Tensor | None
    ) -> Callable[[], Outputs]:
        return lambda: Outputs(
            None if scored is None else self.strategy.scores(scored),
            None if embedded is None else self.strategy.embed(self._present(held), embedded),
        )

    def held_out(self, held: Holdings) -> Tensor:
        return self.strategy.held_out(self._present(held))

    def state_dict(self) -> dict[str, Any]:
        return {"strategy": self.strategy.state}

    def load_state_dict(self, state: dict[str, Any], held: Holdings) -> None:
        self.strategy.state = state["strategy"]

    def backup(self) -> dict[str, Any]:
        """A `state_dict` that the next change leaves as it is."""
        return map_tensors(self.state_dict(), lambda tensor: tensor)

    def _present(self, held: Holdings) -> Present:
        classes = held.labels.classes
        known = padded(held.labels.known, held.graph.num_nodes, -1)
        columns = torch.searchsorted(classes, known).masked_fill_(known < 0, -1)
        keys = self._keys_of(held) if held.from_tables else None
        return Present(
            held.graph, held.features, columns, len(classes), held.removed_mask(), keys, self.seed
        )

    def _keys_of(self, held: Holdings) -> Tensor:
        """A hash of each node's id. Those of the last call are kept if the ids begin alike."""
        ids = held.all_names().ids
        old, keys = self._keys or ([], held.removed[:0])
        if ids[: len(old)] != old:
            old, keys = [], keys[:0]
        new = [*map(zlib.crc32, map(str.encode, [text or "" for text in ids[len(old) :]]))]
        keys = torch.cat([keys, torch.from_numpy(np.array(new, np.int64)).to(keys.device)])
        self._keys = ids, keys
        return keys


class ByTasks:
    """The model takes each batch of labels as one task, and cannot undo one."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.encoding: Encoding | None = None  # None while the features serve as they were given
        self._encoded: tuple[FeatureStore, FeatureStore] | None = None  # the given, and the result
        self._dtype = getattr(torch, trainer.training.dtype)
        self._spare: list[Tensor] = []

    def learn(
        self, before: Holdings, now: Holdings, nodes: Tensor, given: Tensor, **hooks: Any
    ) -> Holdings:
        """Follow a batch that took `before` to `now`, and gives `nodes` their first labels."""
        trained = self.trainer.model is not None
        if self.encoding is None and (trained or len(nodes)) and self._needs_encoding(now):
            scaled = now.from_tables and self.trainer.strategy.takes_steps
            self.encoding = Encoding.fit(_refilled(now), now.hashed, neutral=trained, scaled=scaled)
        if not len(nodes):
            return now
        if self.encoding is not None:
            encoded, self.encoding = self.encoding.encode(_refilled(now), self._dtype, measure=True)
            self._encoded = now.features, encoded
        features = self.features(now)
        self._check_size(features, now.labels, given)
        labels = self.trainer.learn_task(
            now.graph, before.trained_graph, features, now.labels, nodes, given, **hooks
        )
        map_tensors(self.trainer.strategy.state, id)  # refuses now what could not be saved
        return replace(now, labels=labels, trained_graph=now.graph)

    def features(self, held: Holdings) -> FeatureStore:
        """The features as the model reads them."""
        if self.encoding is None:
            return held.features
        encoded = self._encoded
        if encoded is None or encoded[0] is not held.features:
            result = self.encoding.encode(_refilled(held), self._dtype, measure=False)[0]
            encoded = self._encoded = held.features, result
        return encoded[1]

    def prepare(
        self, held: Holdings, scored: Tensor | None, embedded: Tensor | None
    ) -> Callable[[], Outputs]:
        model, features = self.trainer.model, self.features(held)
        assert model is not None

        def views(nodes: Tensor | None) -> tuple[list[View], Tensor | slice]:
            if nodes is None:
                return [], slice(None)
            if len(nodes) and bool((nodes.diff() > 0).all()):
                return [View(held.graph, nodes, features)], slice(None)
            rows, place = nodes.unique(return_inverse=True)
            # With no node asked for, node 0 gives the result its width.
            return [View(held.graph, rows if len(rows) else rows.new_zeros(1), features)], place

        (outputs, at), (probes, probed) = views(scored), views(embedded)
        constants = model.prepare(outputs, probes)

        def run() -> Outputs:
            logits, hidden = model(constants)[:2]
            return Outputs(logits[at] if outputs else None, hidden[probed] if probes else None)

        return run

    def state_dict(self) -> dict[str, Any]:
        encoding = self.encoding and dict(vars(self.encoding))
        return self.trainer.state_dict() | {"encoding": encoding}

    def load_state_dict(self, state: dict[str, Any], held: Holdings) -> None:
        self.encoding = None if state["encoding"] is None else Encoding(**state["encoding"])
        self._encoded, self._spare = None, []
        # Building a model takes only the width and the type of the features.
        width = held.features.width if self.encoding is None else self.encoding.width
        shape = FeatureStore(width, self._dtype, held.features.device)
        self.trainer.load_state_dict(state, shape, held.labels)

    def backup(self) -> dict[str, Any]:
        """A `state_dict` that the next change leaves as it is.

        It reuses the last one's memory, as touching new pages takes longer than copying.
        """
        spares, self._spare = iter(self._spare), []

        def copy(tensor: Tensor) -> Tensor:
            spare = next(spares, None)
            if spare is None or (spare.shape, spare.dtype) != (tensor.shape, tensor.dtype):
                spare = torch.empty_like(tensor)
            self._spare.append(spare.copy_(tensor.detach()))
            return spare

        return map_tensors(self.state_dict(), copy)

    def _needs_encoding(self, held: Holdings) -> bool:
        store = held.features
        if store.dtype != self._dtype or not store.width or held.from_tables or len(held.removed):
            return True
        # Arrays have gaps only if they were given to another strategy, before a refit.
        return self.trainer.model is None and any(
            bool(values_of(chunk).sum().isnan()) for chunk in chunks_of(store)
        )

    def _check_size(self, features: FeatureStore, labels: Labels, given: Tensor) -> None:
        """Refuse a task whose weights, with their gradients and Adam's moments, cannot fit."""
        training, size = self.trainer.training, self._dtype.itemsize
        if not self.trainer.strategy.takes_steps:
            return
        classes, hidden = len(torch.cat([labels.classes, given]).unique()), training.hidden
        weights = (features.width + (training.layers - 2) * hidden + classes) * hidden
        step = min(len(given), training.batch_size or len(given))
        check_fits(
            (6 * weights + 3 * step * (classes + hidden)) * size,
            f"training {hidden:,} hidden units on {features.width:,} features, {len(given):,} "
            f"labels and {classes:,} classes",
            "lower hidden or batch_size",
        )


def _refilled(held: Holdings) -> FeatureStore:
    """The features, with other nodes' rows in place of the zeros of removed nodes.

    No label or edge leads a model to those rows, but zeros would distort the columns' scales.
    """
    store, removed = held.features, held.removed
    if not len(removed):
        return store
    others = torch.nonzero(~held.removed_mask())[:, 0]
    stand_ins = others[torch.arange(len(removed), device=store.device) % len(others)]
    return with_rows(store, removed, (store.sparse if store.is_sparse else store.dense)(stand_ins))
