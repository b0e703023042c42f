"""The state of the stand-in: what has been launched and waited for, and the capture under way."""

import warnings

import torch

from stand_in.tags import CPU

EMULATED = "emulated-cuda"
WAIT = "called a synchronizing CUDA operation"  # torch's own words in its sync debug mode


class Machine:
    def __init__(self, gpus, emulate):
        self.gpus, self.emulate = gpus, emulate
        self.generators = tuple(torch.Generator() for _ in range(gpus))
        self.launches = []  # the name of the op behind each launch outside a graph
        self.waits = []  # the name of each op at which the host would wait for the device
        self.unordered = []  # the name of each sum whose order a GPU would leave to chance
        self.graphs = []  # every finished capture
        self.capture = None
        self.sync_debug_mode = 0

        # C++ code sees every tensor on the CPU, and asks for its new tensors there. These two say
        # where such a tensor belongs.
        self.asked = None  # the device that the present Python call named, if it named one
        self.recent = CPU  # the device of the latest operands

    def resolve(self, device):
        """A device argument with its index filled in."""
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return CPU if device.type == "cpu" else device
        if (device.index or 0) >= self.gpus:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", device.index or 0)

    def launched(self, name, count=1):
        (self.capture or self).launches.extend([name] * count)

    def wait(self, name):
        self.waits.append(name)
        if self.capture:
            self.capture.broken = True
            raise RuntimeError(f"CUDA error: operation not permitted when capturing ({name})")
        if self.sync_debug_mode == 2:
            raise RuntimeError(WAIT)
        if self.sync_debug_mode == 1:
            warnings.warn(WAIT, stacklevel=1)
