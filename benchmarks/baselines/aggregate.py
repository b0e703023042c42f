"""relu(A x + bias) by other libraries, on a matrix that is normalised beforehand."""

from importlib.util import find_spec

import torch

MESSAGE_BYTES = 3 << 30  # segment_csr stores a message an edge, so it sits out larger cases.


class Layer(torch.autograd.Function):
    """A product with its transpose kept: torch's own backward would transpose at every call."""

    @staticmethod
    def forward(ctx, x, bias, product, transposed):
        out = product(x).add_(bias).relu_()
        ctx.transposed = transposed
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        grad = torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0)
        return ctx.transposed(grad), grad.sum(0), None, None


def csr_product(matrix):
    return lambda x: matrix @ x


def sparse_mm_reduce(matrix):
    return lambda x: torch.sparse.mm(matrix, x, reduce="sum")


def segment_csr(matrix):
    import torch_scatter

    offsets, columns, values = matrix.crow_indices().long(), matrix.col_indices(), matrix.values()
    return lambda x: torch_scatter.segment_csr(
        x.index_select(0, columns).mul_(values[:, None]), offsets
    )


def embedding_bag(matrix):
    offsets, columns, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    # Detached, the table takes the forward-only kernel, which keeps no index for a backward pass.
    return lambda x: torch.nn.functional.embedding_bag(
        columns,
        x.detach(),
        offsets,
        mode="sum",
        per_sample_weights=values,
        include_last_offset=True,
    )


def peers(matrix, transpose, width):
    """Each peer that can run here, as a function of x and the bias."""

    def layer(make):
        product, transposed = make(matrix), make(transpose)
        return lambda x, bias: Layer.apply(x, bias, product, transposed)

    found = {"torch CSR": layer(csr_product), "embedding_bag": layer(embedding_bag)}
    if matrix.is_cpu:
        found["sparse.mm(reduce)"] = layer(sparse_mm_reduce)
    if find_spec("torch_scatter") and 4 * width * len(matrix.values()) <= MESSAGE_BYTES:
        found["torch-scatter"] = layer(segment_csr)
    return found
