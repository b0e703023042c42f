"""The tag on a storage that says which device its tensors seem to be on."""

from contextlib import contextmanager

import torch
from torch._C import _functorch

CPU = torch.device("cpu")


@contextmanager
def unwatched():
    """torch as it really is, without the stand-in's modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def tensors_in(value):
    """The tensors among nested arguments or results."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def storage_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if _functorch.is_legacy_batchedtensor(tensor):  # gradcheck makes these.
        with unwatched():
            tensor = torch._remove_batch_dim(tensor, 1, 1, 0)
    return _parts(tensor)[0].untyped_storage()


def _parts(tensor):
    """The dense tensors that hold a tensor's values and, if it is sparse, its indices."""
    if tensor.layout == torch.strided:
        return [tensor]
    with unwatched():
        if tensor.is_sparse:
            return [tensor._values(), tensor._indices()]
        rows = tensor.detach() if tensor.layout == torch.sparse_csr else tensor.detach().t()
        return [rows.values(), rows.crow_indices(), rows.col_indices()]


def device_of(tensor):
    """Call it only where the function mode is set aside, as it is in both modes' handlers."""
    if not tensor.is_cpu or type(tensor).__name__ in ("FakeTensor", "UninitializedParameter"):
        return getattr(tensor, "stand_in_device", tensor.device)
    return getattr(storage_of(tensor), "stand_in_device", CPU)


def first_gpu(tensors):
    return next((place for place in map(device_of, tensors) if place.type == "cuda"), None)


def tag(value, device):
    for tensor in tensors_in(value):
        for part in _parts(tensor) if tensor.is_cpu else []:
            storage_of(part).stand_in_device = device
    return value


def spoil(tensor):
    """Fill memory that nothing has written yet, so that reading it shows."""
    if tensor.layout == torch.strided and tensor.dtype != torch.bool:
        tensor.fill_(torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max)
