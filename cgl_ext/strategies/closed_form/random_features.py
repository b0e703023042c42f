"""A linear classifier on fixed random features of propagated rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.features.scaling import ColumnScaler
from cgl_ext.nn.backbone import Architecture, Backbone, Outputs
from cgl_ext.nn.conv import Dense
from cgl_ext.nn.field import Cut, Field, View, whole
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies.closed_form.randomness import normal_matrix, scrambled

# The projection has at most BASE_ROWS rows. With more columns, each is projected by a signed sum
# of TAPS rows that its hash picks.
BASE_ROWS, TAPS = 16384, 3
PANEL = 128  # This many hidden units are propagated at once over a large field.
FIELD_SLAB = 2**26  # This many hidden values come from one receptive field of sparse features.
SLAB = 2**21  # This many hidden values are handed on at once.
CONSTANT = 0.5  # This is the constant input, against the length of a typical row.

Views = tuple[Sequence[View], Sequence[View]]


class RandomFeatures(Backbone):
    """Two groups of units ReLU(u / |u|), where u is a fixed random projection of a propagated row
    and of one constant input, which keeps the row's magnitude visible after the division.

    Three quarters of the units read the mean of X, ÂX, Â²X, ... and the rest its last term alone,
    so the classifier can weigh a node's own features against its neighbourhood's.
    """

    seed: Tensor
    constant: Tensor
    taps: Tensor  # It is 1 in models from states of format 1, whose columns wrap around the rows.

    def __init__(self, shape: Architecture, width: int, hops: int) -> None:
        super().__init__()
        self.width, self.hops = width, hops
        self.near = width - width // 4  # This many units read the mean.
        self.scaler = ColumnScaler(shape.features)
        self.register_buffer("seed", torch.randint(2**62, ()))
        self.register_buffer("constant", torch.ones(()))
        self.register_buffer("taps", torch.tensor(TAPS))
        # The output layer comes last, since how many numbers it draws depends on the classes.
        self.output = Dense(width, shape.classes, False)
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
            height = 1 + min(len(self.scaler.centre), BASE_ROWS)
            self._drawn = key, normal_matrix(key[0], height, self.width).to(self.constant)
        return self._drawn[1]

    def prepare(
        self, outputs: Sequence[View], probes: Sequence[View] = (), sample: Cut = whole
    ) -> Views:
        return outputs, probes  # receptive fields are cut slab by slab

    def forward(self, constants: Views) -> Outputs:
        outputs, probes = constants
        weight = self.output.weight
        return Outputs(
            self._collected(outputs, weight.shape[1], lambda z: z @ weight),
            self._collected(probes, self.width, lambda z: z),
        )

    def slabs(self, view: View) -> Iterator[Tensor]:
        """The hidden rows of the view's nodes, in order, a bounded number at a time."""
        offset = self.constant * self.projection()[0]
        offset[self.near :] /= 2  # Propagation shortens rows.
        project = self._project_sparse if view.features.is_sparse else self._project_dense
        for u in project(view, max(1, SLAB // self.width)):
            for group in u.add_(offset).tensor_split([self.near], dim=1):
                length = torch.linalg.vector_norm(group, dim=1, keepdim=True)
                share = math.sqrt(group.shape[1] / self.width)
                group.relu_().mul_(share / length.clamp_(min=torch.finfo(u.dtype).tiny))
            yield u

    def _collected(
        self, views: Sequence[View], width: int, finish: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """Fills one tensor, since small results kept between large slabs fragment the heap."""
        out, start = self.constant.new_empty(sum(len(view.rows) for view in views), width), 0
        for z in (z for view in views for z in self.slabs(view)):
            out[start : start + len(z)] = finish(z)
            start += len(z)
        return out if views else None

    def _project_dense(self, view: View, rows: int) -> Iterator[Tensor]:
        """Propagates first, as dense rows are seldom wider than the hidden layer."""
        field = self._field(view)
        x = field.dense()
        for part in x.split(max(1, SLAB // x.shape[1])):
            part.copy_(self.scaler(part))
        near, far = self.projection()[1:].tensor_split([self.near], dim=1)
        for mean, last in zip(*(h.split(rows) for h in _propagate(x, field)), strict=True):
            yield torch.cat([self._fold_dense(mean) @ near, self._fold_dense(last) @ far], dim=1)

    def _project_sparse(self, view: View, rows: int) -> Iterator[Tensor]:
        for nodes in view.rows.split(max(1, FIELD_SLAB // self.width)):
            # Copies are handed on, so that no reader keeps one field alive beside the next.
            yield from map(Tensor.clone, self._project_field(view._replace(rows=nodes)).split(rows))

    def _project_field(self, view: View) -> Tensor:
        """Projects first, as propagation would fill the sparse rows in."""
        weight, field = self.projection()[1:], self._field(view)
        raw = view.features.sparse(field.inputs[0].rows)
        common, added = self.scaler.sparse(raw)
        x = self._fold(replace(raw, values=added))
        shift = self._fold_dense(common[None]) @ weight if common.any() else None
        u = added.new_empty(len(view.rows), self.width)
        step = self.width if len(raw) * self.width <= SLAB else PANEL
        for start in range(0, self.width, step):
            units = slice(start, start + step)
            panel = sparse_matmul(x, weight[:, units])
            if shift is not None:
                panel += shift[:, units]
            mean, last = _propagate(panel, field)
            near = max(self.near - start, 0)
            u[:, units][:, :near], u[:, units][:, near:] = mean[:, :near], last[:, near:]
        return u

    def _fold(self, x: SparseRows) -> SparseRows:
        """`x` in terms of the rows of the projection."""
        if x.width <= BASE_ROWS:
            return x
        taps, picks, values = int(self.taps), x.columns.long()[:, None], x.values[:, None]
        if taps > 1:
            picks = scrambled(picks * taps + torch.arange(taps).to(picks), int(self.seed))
            values = values * (1 - 2 * (picks >> 61)) / math.sqrt(taps)
        columns = (picks % BASE_ROWS).int()
        return SparseRows(x.offsets * taps, columns.flatten(), values.flatten(), BASE_ROWS)

    def _fold_dense(self, h: Tensor) -> Tensor:
        width = h.shape[1]
        if width <= BASE_ROWS:
            return h
        offsets = torch.arange(width + 1, device=h.device)
        identity = SparseRows(offsets, offsets[:-1].int(), h.new_ones(width), width)
        return sparse_matmul(self._fold(identity).transposed, h.T).T

    def _field(self, view: View) -> Field:
        return Field([view], [], self.hops, False, whole)


def _propagate(x: Tensor, field: Field) -> tuple[Tensor, Tensor]:
    """The mean of X, ÂX, Â²X, ... and its last term, for the field's rows."""
    total = x[: field.head_rows].clone()  # Every layer's sources begin with those rows.
    for block in field.blocks:
        x = gcn_aggregate(x, block)
        total += x[: field.head_rows]
    return total.div_(len(field.blocks) + 1), x
