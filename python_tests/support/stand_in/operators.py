"""Runs each of torch's operators under CUDA's rules, and tags what it returns."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stand_in import rules
from stand_in.tags import CPU, first_gpu, spoil, tag, tensors_in


class Operators(TorchDispatchMode):
    def __init__(self, machine, calls):
        super().__init__()
        self.machine, self.calls = machine, calls

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Otherwise torch imports its compiler, and wraps every call.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "cgl_ext":
            # Our own operators are written in Python, which has to see the stand-in too.
            with self, self.calls, torch._C._EnableTorchFunction():
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return operator.redispatch(keys, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            return self.run(operator, args, kwargs)

    def run(self, operator, args, kwargs):
        machine, name = self.machine, rules.name_of(operator)
        operands = tensors_in((args, kwargs))
        gpu = first_gpu(operands)
        if gpu or any(tensor.dim() for tensor in operands):
            machine.recent = gpu or CPU
        if rules.is_view(operator):
            return operator(*args, **kwargs)
        place = machine.asked or gpu or (CPU if operands else machine.recent)
        if place.type != "cuda" and not gpu:
            return operator(*args, **kwargs)

        if gpu or not operands:
            rules.check(operator, args, kwargs, gpu or place)
        if rules.waits(operator, args, kwargs):
            machine.wait(name)
        if rules.is_unordered(operator, args):
            machine.unordered.append(name)
        run = operator
        if torch.Tag.nondeterministic_seeded in operator.tags and not kwargs.get("generator"):
            run = partial(with_generator, machine.generators[(gpu or place).index], operator)
        writes = operator._schema.is_mutable
        if machine.capture and name not in rules.ALLOCATIONS:
            result = machine.capture.record(run, args, kwargs, writes)
        else:
            result = run(*args, **kwargs)
        if name in rules.ALLOCATIONS:
            spoil(result)
        machine.launched(name, rules.launches(operator, result))
        return result if writes else tag(result, place)


def with_generator(generator, operator, /, *args, **kwargs):
    """Draw from a GPU's own generator, and leave the CPU's as it was."""
    state = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        return operator(*args, **kwargs)
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(state)
