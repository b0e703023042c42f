"""Neighbour sampling in plain PyTorch, at a cost that does not grow with the degrees."""

import torch


def sample_block(offsets, columns, rows, fanout):
    """Floyd's algorithm for all rows at once. Returns the sources, and the block's edges."""
    start = offsets[rows]
    degree = offsets[rows + 1] - start
    steps = torch.arange(fanout, device=rows.device)[:, None]
    last = (degree - fanout).clamp(min=0) + steps
    picks = (torch.rand(last.shape, device=rows.device) * (last + 1)).long().minimum(last)
    for step in range(1, fanout):
        taken = (picks[:step] == picks[step]).any(0)
        picks[step] = torch.where(taken, last[step], picks[step])
    target, step = (steps < degree).t().nonzero().t()
    neighbours = columns[start[target] + picks[step, target]]

    used = torch.zeros(len(offsets) - 1, dtype=torch.bool, device=rows.device)
    used[neighbours] = True
    used[rows] = False
    sources = torch.cat([rows, used.nonzero()[:, 0]])
    position = torch.empty_like(used, dtype=torch.long)
    position[sources] = torch.arange(len(sources), device=rows.device)
    return sources, torch.stack([position[neighbours], target])
