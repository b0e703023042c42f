"""Growth without slack: sort and normalise the whole matrix again."""

import torch


def entry_keys(edge_index, nodes):
    """One sortable number for each direction of each edge, and for the self loop of `nodes`."""
    source, target = edge_index
    return torch.cat([target << 32 | source, source << 32 | target, nodes << 32 | nodes])


def normalised(keys, num_nodes):
    """The distinct keys, and d^-1/2 (A + I) d^-1/2 as a CSR tensor with int32 indices."""
    keys = torch.unique(keys)
    rows, columns = (keys >> 32).int(), keys.int()
    bounds = torch.arange(num_nodes + 1, dtype=torch.int32, device=keys.device)
    offsets = torch.searchsorted(rows, bounds, out_int32=True)
    scale = offsets.diff().float().rsqrt()
    values = scale.index_select(0, rows).mul_(scale.index_select(0, columns))
    return keys, torch.sparse_csr_tensor(offsets, columns, values, (num_nodes, num_nodes))


def normalised_graph(edge_index, num_nodes):
    nodes = torch.arange(num_nodes, device=edge_index.device)
    return normalised(entry_keys(edge_index, nodes), num_nodes)
