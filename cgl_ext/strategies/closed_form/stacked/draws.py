"""A random number for each node, from which folds and samples follow.

It comes from the node's id or from what is known of the node, so the order of arrival has no say.
"""

import torch
from torch import Tensor

from cgl_ext.features import offsets_of
from cgl_ext.ops.aggregate import gcn_aggregate
from cgl_ext.strategies.closed_form.present import Present
from cgl_ext.strategies.closed_form.randomness import scrambled
from cgl_ext.strategies.closed_form.stacked.columns import Table

HOPS = 3  # Nodes with equal features are told apart by what lies within this many hops.


def draws_of(present: Present, steady: bool) -> Tensor:
    """The numbers, below 2**62 but for removed nodes. If `steady`, they stay as they are when
    edges or labels change, and nodes with equal features and no ids are told apart by position."""
    keys = present.keys
    if keys is None:
        keys = _hashed_rows(Table(present.features))
        if not steady:
            keys = scrambled(keys + present.labels)
            for _ in range(HOPS):
                # Sums of such small whole numbers are exact, and so the same in any order.
                around = gcn_aggregate((keys >> 40).double()[:, None], present.graph, norm="sum")
                keys = scrambled(keys + around[:, 0].long())
        keys = scrambled(keys).masked_fill_(present.removed, -1)
        ordered, order = keys.sort(stable=True)
        earlier_equals = torch.arange(len(keys)).to(keys) - torch.searchsorted(ordered, ordered)
        keys[order] += earlier_equals
    return scrambled(keys, present.seed).masked_fill_(present.removed, 2**62)


def _hashed_rows(table: Table) -> Tensor:
    """A hash of each node's features, whether they are stored dense or sparse."""
    if table.features.is_sparse:
        rows = table.all_sparse
        terms = _bits(rows.values) * (scrambled(rows.columns.long()) | 1)
        return offsets_of(terms)[rows.offsets].diff()
    columns = torch.arange(table.features.width, device=table.features.device)
    factors, slabs = scrambled(columns) | 1, table.slabs(table.nodes, columns)
    return torch.cat([_bits(table.dense(part, columns)).mul_(factors).sum(1) for part in slabs])


def _bits(values: Tensor) -> Tensor:
    # Adding 0 turns -0.0 into 0.0, and gaps have many bit patterns.
    return (values.float() + 0).nan_to_num_(-1).view(torch.int32).long()
