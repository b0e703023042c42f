"""Peers of `radius_count` and of coverage selection, a block of rows at a time."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp
import torch

from baselines.fields import Sparse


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


def squared_distances(a, b, like):
    """Yields the squared distances from blocks of the rows of `a` to all of `b`."""
    if sp.issparse(a):
        norms = [torch.from_numpy(m.power(2).sum(1)).to(like) for m in (a, b)]
        right = torch.from_numpy(b.T.toarray(order="C")).to(like)
    else:
        norms, right = [torch.linalg.vector_norm(m, dim=1).square() for m in (a, b)], b.T
    step = max(256, (1 << 28 if like.is_cuda else 1 << 20) // b.shape[0])
    for rows in (slice(start, start + step) for start in range(0, a.shape[0], step)):
        products = (Sparse(a[rows], like) if sp.issparse(a) else a[rows]) @ right
        yield rows, torch.add(norms[1], products, alpha=-2, out=products).add_(norms[0][rows, None])


def coverage_counts(x, labels, like):
    """`radius_count` at the 10% quantile of a sample, visiting each pair of classes once."""
    members = sorted((np.flatnonzero(labels == c) for c in np.unique(labels)), key=len)[::-1]
    counts, limit = torch.zeros(len(labels), device=like.device), None
    for first, second in combinations(members, 2):
        for rows, squared in squared_distances(x[first], x[second], like):
            if limit is None:
                sample = squared.flatten()[torch.randint(squared.numel(), (4096,))]
                limit = sample.kthvalue(410).values
            inside = squared.lt_(limit)
            counts[first[rows]] += inside.sum(1)
            counts[second] += inside.sum(0)
    return counts.cpu().numpy()
