"""What all kernels share: the memory of their outputs, and the machine's cores."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cgl_ext import _C
from cgl_ext._native import empty

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_large_memory_is_used_again_only_once_no_view_holds_it(dtype):
    _C.release_spare_memory()
    first = empty((700, 300), dtype=dtype, device=CPU).fill_(1)
    assert (first.shape, first.dtype, first.is_contiguous()) == ((700, 300), dtype, True)
    address, view = first.data_ptr(), first[5:]
    del first
    second = empty((700, 300), dtype=dtype, device=CPU).fill_(2)
    assert second.data_ptr() != address and (view == 1).all()
    del view
    similar = empty((300, 701), dtype=dtype, device=CPU)
    assert similar.data_ptr() == address and similar[150, 0] == 1


def test_a_large_output_of_a_function_may_be_changed_in_place():
    class Copy(torch.autograd.Function):
        forward = staticmethod(lambda _, x: empty(x.shape, dtype=x.dtype, device=CPU).copy_(x))
        backward = staticmethod(lambda _, grad: grad)

    x = torch.ones(400, 400, requires_grad=True)
    Copy.apply(x).mul_(3).sum().backward()
    assert (x.grad == 3).all()


CROWDED = """
import os, time, torch, cgl_ext as cgl
from cgl_ext import _C
torch.set_num_threads(2)
graph, x = cgl.Graph.from_edge_index(torch.randint(9000, (2, 40000)), 9000), torch.randn(9000, 64)
expected = cgl.gcn_aggregate(x, graph)
core = min(os.sched_getaffinity(0))
for thread in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread), {core})
end = time.monotonic() + 60
while not (lost := _C.build_info()["lost_cores"]) and time.monotonic() < end:
    cgl.gcn_aggregate(x, graph)
print(lost > 0, torch.equal(cgl.gcn_aggregate(x, graph), expected), torch.get_num_threads())
"""


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="no scheduler statistics")
def test_a_lost_core_is_noticed_and_changes_neither_results_nor_torchs_setting():
    variables = os.environ | {"CGL_SHARE_CORES": "1", "OMP_WAIT_POLICY": "active"}
    command = [sys.executable, "-c", CROWDED]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["True", "True", "2"]), result.stderr
