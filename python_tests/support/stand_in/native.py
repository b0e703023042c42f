"""Sends the native calls that get tagged tensors to the emulated CUDA kernels."""

import ctypes
import re
from collections import namedtuple
from functools import cache, partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_map

from cgl_ext import _C
from stand_in.machine import EMULATED
from stand_in.tags import device_of, first_gpu, tensors_in, unwatched

build_info, set_cpu_backend = _C.build_info, _C.set_cpu_backend


def native_functions(machine):
    """A replacement for each function of `_C`."""
    names = [name for name in dir(_C) if not name.startswith("_")]
    functions = {name: partial(call, machine, name, getattr(_C, name)) for name in names}
    return functions | {"build_info": lambda: build_info() | {"cuda_architectures": ["stand-in"]}}


def call(machine, name, function, *args):
    args = tree_map(as_struct, args)
    with unwatched():
        tensors = tensors_in(args)
        if not first_gpu(tensors):
            return function(*args)
        if len({*map(device_of, tensors)}) > 1:
            raise ValueError("the tensors of one call must be on one device")
        if machine.emulate and name in cpu_only():  # A CPU kernel may ask for its own helpers.
            raise ValueError(f"{name} takes CPU tensors")
        run = partial(emulated, function) if machine.emulate else function
        before = launch_count().value
        result = machine.capture.record(run, args, {}, True) if machine.capture else run(*args)
        machine.launched(f"_C.{name}", launch_count().value - before)
        return result


def emulated(function, *args):
    backend = build_info()["isa"]
    set_cpu_backend(EMULATED)
    try:
        return function(*args)
    finally:
        set_cpu_backend(backend)


@cache
def launch_count():
    return ctypes.c_int64.in_dll(ctypes.CDLL(_C.__file__), "cgl_emulated_launches")


def as_struct(value):
    """The fields that a kernel would read from an object, as they are at this moment."""
    if isinstance(value, torch.Tensor | int | float | str | None):
        return value
    names = set(dir(value))
    for struct in structs():
        if names.issuperset(struct._fields):
            return struct(*(tree_map(as_struct, getattr(value, name)) for name in struct._fields))
    return value


@cache
def structs():
    found = re.findall(r"^ +CGL_FIELDS\(([^)]+)\)", headers(), re.MULTILINE)
    return [namedtuple("Struct", fields) for fields in sorted(found, key=len, reverse=True)]


def headers():
    return "".join(map(Path.read_text, Path(__file__).parents[3].glob("csrc/*/*.h")))


@cache
def cpu_only():
    return set(re.findall(r"^CGL_CPU_KERNEL\([^,]+,\s*(\w+)", headers(), re.MULTILINE))
