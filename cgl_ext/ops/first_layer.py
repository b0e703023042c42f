"""A first layer on sparse features, whose training step updates the weights and computes the next
hidden layer in one pass. csrc/first_layer/first_layer.h has the contract."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from cgl_ext import _C
from cgl_ext._errors import require
from cgl_ext._native import empty
from cgl_ext.features import SparseRows
from cgl_ext.ops.adam import AdamSettings, AdamTensors
from cgl_ext.ops.perceptron import Hidden, Inputs, LayerGradients, LayerOutputs, Upstream


class _Matrix(NamedTuple):
    height: int
    width: int
    tiles: Tensor | None = None
    offsets: Tensor | None = None
    columns: Tensor | None = None
    values: Tensor | None = None


class Packed(NamedTuple):
    """A weight's tensors, and their copy in the layout that is best for steps; empty on a GPU."""

    tensors: AdamTensors
    values: Tensor


def _prepared(rows: SparseRows, transposed: bool) -> _Matrix:
    """The matrix, or its transpose, in the form that its device's kernels read."""
    height, width = rows.shape[::-1] if transposed else rows.shape
    size = _C.tiles_size(rows.values, height, width)
    if transposed and not size:
        rows = rows.transposed
    plain = _Matrix(*rows.shape, None, rows.offsets, rows.columns, rows.values)
    if not size:
        return plain
    tiles = empty((size,), dtype=torch.uint8, device=rows.values.device)
    _C.tile_rows(plain, transposed, tiles)
    return _Matrix(height, width, tiles)


class SparseInputs(Inputs):
    """The inputs `mixes[-1] @ ... @ mixes[0] @ x`, which are never multiplied out."""

    def __init__(
        self,
        x: SparseRows,
        mixes: Sequence[SparseRows] = (),
        probed: Tensor | None = None,
        rectified: bool = True,
    ) -> None:
        x, used = x.compacted()
        self._matrices = [x, *mixes]
        fits = all(len(first) == then.width for first, then in pairwise(self._matrices))
        require(fits, "each mix must have a column for each row of the matrix before it")
        super().__init__(x.values, len(self._matrices[-1]), probed, rectified)
        self.width = len(used)
        self.used = used.nonzero()[:, 0].int()
        self.idle = used.logical_not().nonzero()[:, 0]  # No gradient reaches these rows of w1.
        self.chain = [_prepared(matrix, False) for matrix in self._matrices]
        self.transposes: list[_Matrix] = []

    def new_hidden(self, width: int, kept: bool = True) -> Hidden:
        return Hidden(self._sliced(self.rows, width).flatten(), width)

    def forward(
        self,
        hidden: Hidden,
        w1: Tensor | None,
        b1: Tensor | None,
        w2: Tensor | None,
        gate: Hidden | None = None,
        probe: bool = True,
    ) -> LayerOutputs:
        outputs, workspace = self.outputs(hidden.width, w2, probe), None
        if w1 is not None:
            self._check(w1)
            workspace = self._workspace(hidden, None)
        layers = gate and gate.values, hidden.values
        _C.first_layer_forward(self, hidden.width, w1, b1, w2, *layers, *outputs, workspace)
        return outputs

    def backward(
        self,
        hidden: Hidden,
        gate: Hidden,
        upstream: Upstream,
        of_w1: str | None = "values",
        cuts: Tensor | None = None,
    ) -> LayerGradients:
        """With `cuts`, the gradients of b1 and w2 have a first axis: one for each run of hidden
        rows between two cuts. That of w1 may also be "sliced": [slices, used rows, slice]."""
        self.transposes = self._transposes
        groups, h, w2 = 1 if cuts is None else len(cuts) - 1, hidden.width, upstream.w2
        first = self._sliced(len(self.used), h) if of_w1 in ("sliced", "signs") else None
        if of_w1 == "values":
            first = self.empty(self.width, h)
            # One plain pass over all rows is quicker than a scattered one over most of them.
            first.zero_() if 3 * len(self.idle) > self.width else first.index_fill_(0, self.idle, 0)
        bias, second = self.empty(groups, h), None if w2 is None else self.empty(groups, *w2.shape)
        layers, workspace = (gate.values, hidden.values), self._workspace(hidden, w2, groups)
        signs = of_w1 == "signs"
        _C.first_layer_backward(
            self, upstream, *layers, cuts, signs, first, bias, second, workspace
        )
        if cuts is None:
            return LayerGradients(first, bias[0], None if second is None else second[0])
        return LayerGradients(first, bias, second)

    def pack(self, w1: AdamTensors) -> Packed:
        """Take out the rows of w1 that are not `idle`, for `step` to work on."""
        self._check(w1.weight)
        values = self.empty(_C.first_layer_packed_size(self, w1))
        if len(values):
            _C.first_layer_pack(self, w1, values, False)
        return Packed(w1, values)

    def unpack(self, w1: Packed) -> None:
        """Put those rows back. No version counter is advanced."""
        if len(w1.values):
            _C.first_layer_pack(self, *w1, True)

    def step(
        self,
        hidden: Hidden,
        upstream: Upstream,
        w1: Packed,
        b1: AdamTensors | None,
        settings: AdamSettings,
    ) -> Tensor | None:
        """Take Adam's step on b1 and on the packed rows of w1, bring `hidden` up to date with
        them, and return the gradient of w2. No version counter is advanced."""
        self.transposes, w2 = self._transposes, upstream.w2
        of_w2 = None if w2 is None else self.empty(1, *w2.shape)
        workspace = self._workspace(hidden, w2)
        _C.first_layer_step(self, upstream, hidden.values, *w1, b1, settings, of_w2, workspace)
        return None if of_w2 is None else of_w2[0]

    @cached_property
    def _transposes(self) -> list[_Matrix]:
        return [_prepared(matrix, True) for matrix in self._matrices]

    def _sliced(self, rows: int, width: int) -> Tensor:
        size = _C.first_layer_slice(self.like, width)
        return self.empty(-(-width // size), rows, size)

    def _check(self, w1: Tensor) -> None:
        if w1.dim() < 3 and w1.shape[0] != self.width:
            raise ValueError(f"w1 must have {self.width} rows, got shape {list(w1.shape)}")

    def _workspace(self, hidden: Hidden, w2: Tensor | None, groups: int = 1) -> Tensor:
        classes = 0 if w2 is None else w2.shape[-1]
        size = _C.first_layer_workspace(self, hidden.values, hidden.width, classes, groups)
        return empty((size,), dtype=torch.uint8, device=self.like.device)
