"""The stand-in device catches the faults that it is there for. Each passes on the CPU."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from streams import batches, trained

from cgl_ext import _C, Strategy


class HostTensorInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.ones(1)


def drawn_on_the_device(logits):
    return torch.rand(1, device=logits.device, generator=torch.Generator())


def whole_number_product(logits):
    return (logits.long() @ logits.long().T).float()


FAULTS = {
    "a tensor left on the CPU": (lambda logits: logits * torch.ones(1), "same device"),
    "the same in backward": (HostTensorInBackward.apply, "same device"),
    "a CPU total": (lambda logits: torch.zeros(()).add_(logits.sum()), "same device"),
    "indexing a CPU tensor": (lambda logits: torch.ones(9)[logits.argmax(1)], "same device"),
    "numpy": (lambda logits: torch.tensor(logits.detach().numpy()), "to numpy"),
    "the CPU's generator": (drawn_on_the_device, "generator"),
    "a product of integers": (whole_number_product, "not implemented"),
    "an operator for CPUs": (lambda logits: logits.detach().histogram(3).hist, "not implemented"),
}


@dataclass
class Planted(Strategy):
    fault: str = ""

    def loss(self, step, task_loss):
        return task_loss + FAULTS[self.fault][0](step.logits()).sum()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_strategy_passes_on_the_cpu_and_is_caught(machine, fault):
    trained(Planted(fault), batches(1), epochs=1)
    with pytest.raises((RuntimeError, TypeError), match=FAULTS[fault][1]):
        trained(Planted(fault), batches(1), epochs=1, device="cuda")


def test_two_gpus_do_not_mix(machine):
    with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
        torch.ones(2, device="cuda:1") + torch.ones(2).cuda()


def test_native_calls_refuse_mixed_devices_and_kernels_for_cpus(machine):
    here, there = torch.ones(2), torch.ones(2).cuda()
    with pytest.raises(ValueError, match="on one device"):
        _C.mmd2(here, there)
    with pytest.raises(ValueError, match="on one device"):
        _C.first_layer_backward(there, SimpleNamespace(w2=here, of_out=there, of_probed=None))
    with pytest.raises(ValueError, match="takes CPU tensors"):
        _C.mlp_forward(there)


def test_the_device_follows_a_tensor_and_its_gradient(machine):
    x = torch.ones(4, requires_grad=True)
    there = x.to("cuda:1", torch.float64)
    kept = there[1:], there.new_zeros(2), copy.deepcopy(there.detach()), torch.as_tensor(there)
    kept += (there.to_sparse().indices(), there[None].to_sparse_csr().col_indices())
    assert {str(tensor.device) for tensor in kept} == {"cuda:1"}
    assert torch.zeros_like(there, device="cpu").is_cpu
    there[1:].sum().cpu().backward()
    assert x.grad.numpy().tolist() == [0, 1, 1, 1]
    assert torch.empty(3, device="cuda").isnan().all()


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0]),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.unique(),
        lambda x: x.new_tensor([1.0]),
        lambda x: x.copy_(torch.ones(3)),
    ],
)
def test_a_wait_is_counted_and_breaks_a_capture(machine, wait):
    x = torch.ones(3, device="cuda")
    wait(x)
    assert len(machine.waits) == 1
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(x)


def test_a_replay_repeats_the_launches_and_none_of_the_python(machine):
    state = {"in place": torch.zeros(1, device="cuda"), "rebound": torch.zeros(1, device="cuda")}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        state["in place"].view(()).add_(1)
        state["rebound"] = state["rebound"] + 1
    assert graph.launches == ["add", "add"]
    assert state["in place"].item() == 0
    assert state["rebound"].isnan().item()
    for _ in range(3):
        graph.replay()
    assert (state["in place"].item(), state["rebound"].item()) == (3, 1)


def test_sums_in_a_chance_order_are_listed(machine):
    x, index = torch.ones(3, device="cuda"), torch.arange(3, device="cuda")
    x.index_add(0, index, x)
    assert machine.unordered == []
    x.index_add(0, index // 2, x)
    assert machine.unordered == ["index_add"]


def test_a_gpu_has_its_own_random_numbers(machine):
    before = torch.get_rng_state()
    assert not torch.equal(torch.rand(4, device="cuda"), torch.rand(4, device="cuda"))
    assert torch.equal(torch.get_rng_state(), before)
