"""What CUDA does with one of torch's operators: refuse it, launch it, or make the host wait."""

from functools import cache
from typing import ClassVar

import torch

from stand_in.tags import device_of, tensors_in

INDEXING = {"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
ATOMIC_SUMS = {"index_add", "scatter_add", "scatter_reduce"}
CHECKED_ON_THE_HOST = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "multinomial"}
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@cache
def name_of(operator):
    """The same for an operator and its in-place form."""
    return operator.overloadpacket.__name__.removesuffix("_")


@cache
def is_view(operator):
    unmarked = name_of(operator) in ("_unsafe_view", "unsafe_split", "lift_fresh")
    return operator.is_view or unmarked or torch.Tag.inplace_view in operator.tags


class Generator(torch.Generator):
    """Stands for `torch.Generator`. One that is made for a GPU is a CPU generator on a list."""

    on_gpus: ClassVar = {}  # An operator gets another Python object, so the key is the C++ one.

    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        if torch.device(device).type == "cuda":
            cls.on_gpus[made._cdata] = made
        return made


def check(operator, args, kwargs, gpu):
    """Raise where CUDA would, for an operator that works on `gpu`."""
    name, operands = name_of(operator), tensors_in((args, kwargs))
    if name in INDEXING:  # Indices may be on the CPU, from where they are copied.
        operands = [args[0], *tensors_in(args[2:])]
    for tensor in operands if name != "copy" else []:
        written = operator._schema.is_mutable and tensor is operands[0]
        scalar = tensor.dim() == 0 and not written and device_of(tensor).type == "cpu"
        if device_of(tensor) != gpu and not scalar:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{gpu} and {device_of(tensor)}! ({operator})"
            )
    generator = kwargs.get("generator")
    if generator is not None and generator._cdata not in Generator.on_gpus:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    whole_numbers = name in PRODUCTS and not args[0].is_floating_point()
    if whole_numbers or not _has_cuda_kernel(operator):
        raise NotImplementedError(f"{operator} is not implemented for these tensors on CUDA")


@cache
def _has_cuda_kernel(operator):
    known = torch._C._dispatch_has_kernel_for_dispatch_key
    return not torch.version.cuda or known(operator.name(), "CUDA") >= known(operator.name(), "CPU")


def waits(operator, args, kwargs):
    """Whether the host would wait for the device, to read a value or to copy one over."""
    name = name_of(operator)
    if name in INDEXING:
        indices = tensors_in(args[1])
        masks = any(index.dtype == torch.bool for index in indices)
        return masks or any(device_of(index).type == "cpu" for index in indices)
    if name == "copy":
        return device_of(args[0]).type != device_of(args[1]).type and args[0].numel() > 0
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in CHECKED_ON_THE_HOST or not WAITING.isdisjoint(operator.tags)


def launches(operator, result):
    """One for an operator that computes something. A real GPU may need several."""
    idle = is_view(operator) or name_of(operator) in ALLOCATIONS
    return int(not idle and any(tensor.numel() for tensor in tensors_in(result)))


def is_unordered(operator, args):
    """Whether atomic additions of floats meet at one address, so that their order matters."""
    name = name_of(operator)
    if name not in ATOMIC_SUMS or not args[0].is_floating_point():
        return False
    if name == "scatter_reduce" and args[4] in ("amax", "amin"):
        return False
    dim, index = args[1:3]
    ordered = index.sort(0 if name == "index_add" else dim).values
    return index.dim() > 0 and bool(
        (ordered.diff(dim=0 if name == "index_add" else dim) == 0).any()
    )
