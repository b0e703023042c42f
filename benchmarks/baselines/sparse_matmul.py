"""Peers of `sparse_matmul`. Each builds a call that gives the product and its gradient."""

import torch


def csr(matrix, weight, upstream):
    """torch's CSR product, with int32 indices and the transpose kept."""

    def converted(m):
        parts = (m.indptr.astype("int32"), m.indices.astype("int32"), m.data)
        return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), m.shape).to(weight.device)

    rows, transpose = converted(matrix), converted(matrix.T.tocsr())
    return lambda: (rows @ weight, transpose @ upstream)


def bag_product(matrix, device):
    """The product with `matrix` by `embedding_bag`, with a weight for each entry."""
    parts = (matrix.indices.astype("int32"), matrix.indptr[:-1].astype("int32"), matrix.data)
    columns, offsets, values = (torch.from_numpy(part).to(device) for part in parts)
    return lambda table: torch.nn.functional.embedding_bag(
        columns, table, offsets, mode="sum", per_sample_weights=values
    )


def bags(matrix, weight, upstream):
    """`embedding_bag` on the matrix and on its transpose."""
    forward, backward = (bag_product(m, weight.device) for m in (matrix, matrix.T.tocsr()))
    return lambda: (forward(weight), backward(upstream))


def dense(matrix, weight, upstream):
    x = torch.from_numpy(matrix.toarray()).to(weight.device)
    return lambda: (x @ weight, x.T @ upstream)
