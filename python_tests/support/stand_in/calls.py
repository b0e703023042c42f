"""Python's view of the stand-in: device attributes, device arguments and transfers."""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stand_in.tags import CPU, device_of, first_gpu, tag, tensors_in, unwatched

ATTRIBUTES = {
    Tensor.device.__get__: lambda device: device,
    Tensor.is_cuda.__get__: lambda device: device.type == "cuda",
    Tensor.is_cpu.__get__: lambda device: device.type == "cpu",
    Tensor.get_device: lambda device: -1 if device.index is None else device.index,
}
NEED_HOST_MEMORY = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.apply_}
FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}


class Calls(TorchFunctionMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in ATTRIBUTES:
            return ATTRIBUTES[function](device_of(args[0]))
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        gpu = first_gpu(tensors_in((args, kwargs)))
        if gpu and function in NEED_HOST_MEMORY:
            raise TypeError(f"can't convert {gpu} device type tensor to numpy: use Tensor.cpu()")
        if gpu and function is Tensor.tolist:
            self.machine.wait("tolist")
        if gpu and function is Tensor.__deepcopy__:
            with unwatched():
                return tag(function(*args, **kwargs), gpu)
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.type_as):
            return self.convert(function, *args, **kwargs)

        asked = kwargs.get("device")
        asked = None if asked is None else self.machine.resolve(asked)
        if asked and asked.type == "cuda":
            kwargs["device"] = CPU
        if function in FROM_DATA:
            with self.placing(None, CPU):
                made = function(*args, **kwargs)
            return self.move(made, asked or gpu or device_of(made))
        with self.placing(asked, gpu or CPU), autocast_for(gpu):
            return function(*args, **kwargs)

    @contextmanager
    def placing(self, asked, recent):
        machine = self.machine
        before, machine.asked, machine.recent = (machine.asked, machine.recent), asked, recent
        try:
            yield
        finally:
            machine.asked, machine.recent = before

    def convert(self, function, tensor, *args, **kwargs):
        """`Tensor.to` and its relatives, as a change of type and then a transfer."""
        if function is Tensor.cpu:
            return self.move(tensor, CPU)
        if function is Tensor.cuda:
            return self.move(tensor, args[0] if args else kwargs.get("device") or "cuda")
        copy = kwargs.pop("copy", False)
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = device_of(args[0])
        if device and device.type == "meta":
            return tensor.to(device, dtype)
        with self.placing(None, device_of(tensor)):
            memory_format = memory_format or torch.preserve_format
            tensor = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format)
        return self.move(tensor, device or device_of(tensor))

    def move(self, tensor, device):
        device = self.machine.resolve(device)
        if device == device_of(tensor):
            return tensor
        transfer = Transfer.apply if tensor.is_floating_point() else Transfer.forward
        return transfer(tensor, device, self)


class Transfer(torch.autograd.Function):
    """A copy between devices, whose gradient travels the other way."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor, device, calls):
        if tensor.numel():
            calls.machine.wait(f"copy to {device}")
        with unwatched():
            return tag(tensor.clone(), device)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.source, ctx.target = device_of(inputs[0]), inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        return gradient.to(ctx.source), None, None

    @staticmethod
    def jvp(ctx, tangent, *_):
        return tag(tangent.clone(), ctx.target)


def autocast_for(gpu):
    """CUDA's autocast does not see tagged tensors, so the CPU's stands in for it."""
    if not gpu or torch.is_autocast_enabled("cuda") == torch.is_autocast_enabled("cpu"):
        return nullcontext()
    enabled, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    return torch.autocast("cpu", dtype, enabled=enabled)
