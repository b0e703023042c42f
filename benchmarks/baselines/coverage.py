"""Peers of `radius_count`, a block of rows at a time."""

import torch


def blocks(x):
    """Slices of rows whose distances fit a CPU's last cache, or a fraction of a GPU's memory."""
    step = max(256, (1 << 28 if x.is_cuda else 1 << 22) // len(x))
    return [slice(start, start + step) for start in range(0, len(x), step)]


def by_cdist(x, labels, radius):
    def count(rows):
        return ((torch.cdist(x[rows], x) < radius) & (labels[rows, None] != labels)).sum(1)

    return torch.cat([count(rows) for rows in blocks(x)])


@torch.compile(fullgraph=True, dynamic=True)
def count_block(rows, row_slack, row_labels, x, half_norms, labels):
    inside = half_norms - rows @ x.T < row_slack[:, None]
    return (inside & (row_labels[:, None] != labels)).sum(1, dtype=torch.int32)


def by_compiled_product(x, labels, radius):
    half_norms = torch.linalg.vector_norm(x, dim=1).square() / 2
    slack, labels = radius**2 / 2 - half_norms, labels.int()
    counts = [count_block(x[r], slack[r], labels[r], x, half_norms, labels) for r in blocks(x)]
    return torch.cat(counts).long()
