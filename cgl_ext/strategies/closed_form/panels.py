"""Symmetric matrices that are kept as panels of their upper half, and their Cholesky factors.

Factorizing panel by panel is nearly all matrix products. That takes half the time of torch's own
routine on a CPU.
"""

import torch
from torch import Tensor

from cgl_ext._native import empty

HEIGHT = 128  # A panel has this many rows, from their diagonal on.

type Panels = list[Tensor]


def zero_panels(width: int, device: torch.device) -> Panels:
    sizes = [(min(HEIGHT, rest), rest) for rest in range(width, 0, -HEIGHT)]
    return [torch.zeros(size, dtype=torch.float64, device=device) for size in sizes]


def add_product(panels: Panels, left: Tensor, right: Tensor) -> None:
    """Add the symmetric `left.T @ right` in place. The product is taken in their dtype."""
    for panel in panels:
        rest = slice(-panel.shape[1], None)
        factors = left[:, rest][:, : len(panel)].T, right[:, rest]
        if panel.dtype == left.dtype:
            panel.addmm_(*factors)
        else:
            panel += torch.mm(*factors)


def trace_of(panels: Panels) -> float:
    return float(torch.cat([panel.diagonal() for panel in panels]).sum())


class Cholesky:
    """The upper triangular R, in `dtype`, for which R'R is the matrix plus `shift` times I.

    Attributes:
        failed: whether that sum was not positive definite, which leaves R meaningless.
        diagonal: that of R.
    """

    def __init__(self, panels: Panels, shift: float, dtype: torch.dtype) -> None:
        width, device = panels[0].shape[1], panels[0].device
        # Only the part of R beside its corners on the diagonal is filled in, and ever read.
        self._upper = upper = empty((width, width), dtype=dtype, device=device)
        self._corners: list[tuple[slice, Tensor]] = []  # Each has its rows, and its inverse.
        diagonals, faults = [], []
        for panel in panels:
            start = width - panel.shape[1]
            own = slice(start, start + len(panel))
            rows = panel.to(dtype, copy=True)
            rows.diagonal().add_(shift)
            rows.addmm_(upper[:start, own].T, upper[:start, start:], alpha=-1)
            corner, fault = torch.linalg.cholesky_ex(rows[:, : len(rows)].T)
            identity = torch.eye(len(corner), dtype=dtype, device=device)
            inverse = torch.linalg.solve_triangular(corner.T, identity, upper=True)
            torch.mm(inverse.T, rows[:, len(rows) :], out=upper[own, own.stop :])
            self._corners.append((own, inverse))
            diagonals.append(corner.diagonal())
            faults.append(fault)
        self.diagonal, self.failed = torch.cat(diagonals), bool(torch.stack(faults).any())

    def whiten(self, columns: Tensor) -> Tensor:
        """The inverse of R', times `columns`, in their dtype."""
        out = columns.new_empty(columns.shape)
        for own, inverse in self._corners:
            above = self._upper[: own.start, own].to(out)
            left = torch.addmm(columns[own], above.T, out[: own.start], alpha=-1)
            torch.mm(inverse.T.to(out), left, out=out[own])
        return out

    def solve_white(self, columns: Tensor) -> Tensor:
        """The inverse of R, times `columns`."""
        out = columns.new_empty(columns.shape)
        for own, inverse in reversed(self._corners):
            left = torch.addmm(
                columns[own], self._upper[own, own.stop :], out[own.stop :], alpha=-1
            )
            torch.mm(inverse, left, out=out[own])
        return out
