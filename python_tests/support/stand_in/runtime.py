"""The part of `torch.cuda` that the package and its tests use."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from stand_in.graphs import Graph

NAME = "stand-in device (not a GPU)"
MEMORY = 8 << 30


class Stream:
    """Work on the stand-in runs at once, so streams have nothing to order."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass

    def synchronize(self):
        pass

    def is_capturing(self):
        return torch.cuda.is_current_stream_capturing()


def runtime(machine):
    """Replacements for attributes of `torch.cuda`."""

    def generator(device):
        return machine.generators[machine.resolve(device).index]

    def seed_all(seed):
        for each in machine.generators:
            each.manual_seed(seed)

    def set_sync_debug_mode(mode):
        machine.sync_debug_mode = {"default": 0, "warn": 1, "error": 2}.get(mode, mode)

    @contextmanager
    def capture(graph, stream=None):
        machine.capture = graph
        try:
            yield
        finally:
            machine.capture = None
            graph.finish()
        machine.graphs.append(graph)

    properties = SimpleNamespace(name=NAME, major=9, minor=0, total_memory=MEMORY)
    return {
        "init": lambda: None,
        "is_available": lambda: True,
        "is_bf16_supported": lambda: True,
        "device_count": lambda: machine.gpus,
        "current_device": lambda: 0,
        "device": nullcontext,
        "empty_cache": lambda: None,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: (properties.major, properties.minor),
        "get_device_properties": lambda device=None: properties,
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "default_generators": machine.generators,
        "manual_seed_all": seed_all,
        "get_rng_state": lambda device="cuda": generator(device).get_state(),
        "set_rng_state": lambda state, device="cuda": generator(device).set_state(state),
        "Stream": Stream,
        "current_stream": Stream,
        "stream": nullcontext,
        "synchronize": lambda device=None: machine.wait("synchronize"),
        "get_sync_debug_mode": lambda: machine.sync_debug_mode,
        "set_sync_debug_mode": set_sync_debug_mode,
        "CUDAGraph": Graph,
        "graph": capture,
        "is_current_stream_capturing": lambda: machine.capture is not None,
    }
