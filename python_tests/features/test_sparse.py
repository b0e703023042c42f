import pytest
import torch
from hypothesis import given, strategies as st

from cgl_ext.features import SparseRows
from cgl_ext.reference.sparse_matmul import sparse_matmul


def dense(rows):
    return sparse_matmul(rows, torch.eye(rows.width).to(rows.values))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 0.3, 1]))
def test_operations_match_dense_ones(real_device, dtype, n, k, m, density):
    a, b = (
        (torch.randint(1, 5, shape) * (torch.rand(shape) < density)).to(real_device, dtype)
        for shape in ((n, k), (k, m))
    )
    left, right = SparseRows.of(a), SparseRows.of(b)
    rows = torch.randint(n, (m,), device=real_device)
    assert torch.equal(dense(left[rows]), a[rows])
    assert torch.equal(dense(SparseRows.selecting(rows, dtype, n) @ left), a[rows])
    assert torch.equal(dense(left.transposed), a.T)
    product = left @ right
    assert torch.equal(dense(product), a @ b) and len(product.values) == (a @ b).count_nonzero()
    compact, used = left.compacted()
    assert torch.equal(used, a.any(0)) and torch.equal(dense(compact), a[:, used])
    wider = left.with_entries(k + torch.arange(n, device=real_device), 7, k + n)
    assert torch.equal(dense(wider), torch.cat([a, 7 * torch.eye(n).to(a)], dim=1))
