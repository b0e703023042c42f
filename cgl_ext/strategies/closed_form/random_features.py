"""A linear classifier on fixed random features of propagated rows."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor, nn

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.features.scaling import ColumnScaler
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs
from cgl_ext.nn.conv import Dense
from cgl_ext.nn.field import Cut, Field, View, whole
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.sparse_matmul import sparse_matmul

FOLD = 16384  # columns this far apart share a row of the projection, which bounds its size
PANEL = 128  # hidden units that are propagated at once over a large field
FIELD_SLAB = 2**26  # hidden values that come from one receptive field of sparse features
SLAB = 2**21  # hidden values that are handed on at once
CONSTANT = 0.5  # the constant input, against the length of a typical row

_QUANTILES = np.float32(
    [round(NormalDist().inv_cdf((i + 0.5) / 256) * 256) / 256 for i in range(256)]
)

Views = tuple[Sequence[View], Sequence[View]]


def normal_matrix(seed: int, height: int, width: int) -> Tensor:
    """Standard normal float32 numbers that are the same in every release of every library.

    A state holds only the seed. Each byte of SHAKE-128 picks one of 256 rounded quantiles.
    """
    stream = hashlib.shake_128(seed.to_bytes(8, "little")).digest(height * width)
    picks = np.frombuffer(stream, np.uint8).reshape(height, width)
    return torch.from_numpy(_QUANTILES.take(picks))


class RandomFeatures(Backbone):
    """Two groups of units ReLU(u / |u|), where u is a fixed random projection of a propagated row
    and of one constant input, which keeps the row's magnitude visible after the division.

    Three quarters of the units read the mean of X, ÂX, Â²X, ... and the rest its last term alone,
    so the classifier can weigh a node's own features against its neighbourhood's.
    """

    seed: Tensor
    constant: Tensor

    def __init__(self, shape: Architecture, width: int, hops: int) -> None:
        super().__init__()
        self.width, self.hops = width, hops
        self.near = width - width // 4  # the units that read the mean
        self.scaler = ColumnScaler(shape.features)
        self.register_buffer("seed", torch.randint(2**62, ()))
        self.register_buffer("constant", torch.ones(()))
        self.output = Dense(width, shape.classes, False)  # last: its draws depend on the classes
        self._drawn: tuple[object, Tensor] | None = None

    def output_layer(self) -> nn.Module:
        return self.output

    def rescale(self, features: FeatureStore) -> None:
        """Measure all columns anew. It changes every node's hidden row."""
        self.scaler.reset(features)
        self.scaler.measure(features, 0)
        self.constant.copy_(CONSTANT * self.scaler.typical_norm(features).clamp(min=1))

    def projection(self) -> Tensor:
        """The constant's row, then the columns' rows. Drawn when first needed, and never saved."""
        key = int(self.seed), self.constant.dtype, self.constant.device
        if self._drawn is None or self._drawn[0] != key:
            height = 1 + min(len(self.scaler.centre), FOLD)
            self._drawn = key, normal_matrix(key[0], height, self.width).to(self.constant)
        return self._drawn[1]

    def prepare(
        self, outputs: Sequence[View], probes: Sequence[View] = (), sample: Cut = whole
    ) -> Views:
        return outputs, probes  # receptive fields are cut slab by slab

    def forward(self, constants: Views) -> Outputs:
        outputs, probes = constants
        logits = [z @ self.output.weight for view in outputs for z in self.slabs(view)]
        hidden = [z for view in probes for z in self.slabs(view)]
        return Outputs(*(torch.cat(rows) if rows else None for rows in (logits, hidden)))

    def slabs(self, view: View) -> Iterator[Tensor]:
        """The hidden rows of the view's nodes, in order, a bounded number at a time."""
        offset = self.constant * self.projection()[0]
        offset[self.near :] /= 2  # propagation shortens rows
        project = self._project_sparse if view.features.is_sparse else self._project_dense
        for u in project(view, max(1, SLAB // self.width)):
            for group in u.add_(offset).tensor_split([self.near], dim=1):
                length = torch.linalg.vector_norm(group, dim=1, keepdim=True)
                share = math.sqrt(group.shape[1] / self.width)
                group.relu_().mul_(share / length.clamp_(min=torch.finfo(u.dtype).tiny))
            yield u

    def _project_dense(self, view: View, rows: int) -> Iterator[Tensor]:
        """Propagates first, as dense rows are seldom wider than the hidden layer."""
        field = self._field(view)
        x = field.dense()
        for part in x.split(max(1, SLAB // x.shape[1])):
            part.copy_(self.scaler(part))
        near, far = self.projection()[1:].tensor_split([self.near], dim=1)
        for mean, last in zip(*(h.split(rows) for h in _propagate(x, field)), strict=True):
            yield torch.cat([_folded_product(mean, near), _folded_product(last, far)], dim=1)

    def _project_sparse(self, view: View, rows: int) -> Iterator[Tensor]:
        """Projects first, as propagation would fill the rows in."""
        weight = self.projection()[1:]
        near = torch.arange(self.width, device=weight.device) < self.near
        for nodes in view.rows.split(max(1, FIELD_SLAB // self.width)):
            field = self._field(view._replace(rows=nodes))
            raw = view.features.sparse(field.inputs[0].feature_ids())
            common, added = self.scaler.sparse(raw)
            x = SparseRows(raw.offsets, raw.columns % FOLD, added, min(raw.width, FOLD))
            shift = _folded_product(common[None], weight) if common.any() else None
            u = added.new_empty(len(nodes), self.width)
            step = self.width if len(raw) <= rows else PANEL
            for start in range(0, self.width, step):
                units = slice(start, start + step)
                panel = sparse_matmul(x, weight[:, units])
                if shift is not None:
                    panel += shift[:, units]
                u[:, units] = torch.where(near[units], *_propagate(panel, field))
            yield from u.split(rows)

    def _field(self, view: View) -> Field:
        return Field([view], [], self.hops, False, whole)


def _folded_product(h: Tensor, weight: Tensor) -> Tensor:
    first, *others = h.split(FOLD, dim=1)
    u = first @ weight
    for part in others:
        u.addmm_(part, weight[: part.shape[1]])
    return u


def _propagate(x: Tensor, field: Field) -> tuple[Tensor, Tensor]:
    """The mean of X, ÂX, Â²X, ... and its last term, for the field's rows."""
    total = x[: field.head_rows].clone()  # every layer's sources begin with those rows
    for block in field.blocks:
        x = gcn_aggregate(x, block)
        total += x[: field.head_rows]
    return total.div_(len(field.blocks) + 1), x
