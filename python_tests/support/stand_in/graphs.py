"""A recorded step that replays as a CUDA graph does: the same calls, on the same memory."""

import torch
from torch.utils._pytree import tree_map_only

from stand_in.tags import device_of, spoil, storage_of, tensors_in, unwatched


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self):
        self.launches = []
        self.broken = False
        self._calls = []
        self._before = {}

    def record(self, function, args, kwargs, writes):
        """Run a call and remember it. `finish` undoes it, because a real capture runs nothing."""
        for storage in map(storage_of, tensors_in((args, kwargs)) if writes else []):
            if id(storage) not in self._before:
                self._before[id(storage)] = storage, storage.clone()
        frozen = tree_map_only(torch.Tensor, _frozen, (args, kwargs))
        result = function(*args, **kwargs)
        made = [] if writes else [tensor.data for tensor in tensors_in(result)]
        self._calls.append((function, *frozen, made))
        return result

    def finish(self):
        with unwatched():
            for storage, content in self._before.values():
                storage.copy_(content)
            for *_, made in self._calls:
                for tensor in made:
                    spoil(tensor)
        self._before.clear()
        if self.broken:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )

    def replay(self):
        with unwatched():
            for function, args, kwargs, made in self._calls:
                for old, new in zip(made, tensors_in(function(*args, **kwargs)), strict=False):
                    old.copy_(new)


def _frozen(tensor):
    """A graph keeps the address and shape of a device's tensor, and the value of a CPU scalar."""
    return tensor.data if device_of(tensor).type == "cuda" else tensor.data.clone()
