"""relu(A x + bias) by other libraries, on a matrix that is normalised beforehand."""

from importlib.util import find_spec

import torch

MESSAGE_BYTES = 3 << 30  # segment_csr stores a message an edge, so it sits out larger cases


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


def with_long_indices(matrix):
    offsets, columns = matrix.crow_indices().long(), matrix.col_indices().long()
    return torch.sparse_csr_tensor(offsets, columns, matrix.values(), matrix.shape)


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


def pyg_layer(matrix, width):
    """GCNConv as it runs once its normalisation is cached, without its linear map."""
    from torch_geometric.nn import GCNConv

    conv = GCNConv(width, width, normalize=False, bias=False)
    conv.lin = torch.nn.Identity()
    matrix = with_long_indices(matrix)
    return lambda x, bias: (conv(x, matrix) + bias).relu_()


def peers(matrix, transpose, width):
    """Each peer that can run here, as a function of x and the bias."""

    def layer(make):
        product, transposed = make(matrix), make(transpose)
        return lambda x, bias: Layer.apply(x, bias, product, transposed)

    found = {"torch CSR": layer(csr_product)}
    if matrix.is_cpu:
        found["sparse.mm(reduce)"] = layer(sparse_mm_reduce)
    if find_spec("torch_scatter") and 4 * width * len(matrix.values()) <= MESSAGE_BYTES:
        found["torch-scatter"] = layer(segment_csr)
    if find_spec("torch_geometric"):
        found["PyG"] = pyg_layer(matrix, width)
    return found
