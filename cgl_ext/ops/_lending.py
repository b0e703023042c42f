"""Large CPU buffers that are used again at every step.

The allocator gives large blocks back to the system, and faulting them in again can cost more than
the product that fills them.
"""

import math
import weakref

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from cgl_ext._native import empty

_LEAST_ELEMENTS = 1 << 20
_spares = WeakIdKeyDictionary()


def lent(owner: object, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """`like.new_empty(shape)`, whose memory, once free, is kept for as long as `owner` lives."""
    if math.prod(shape) < _LEAST_ELEMENTS or not like.is_cpu:
        return like.new_empty(shape)
    spares = _spares.setdefault(owner, {}).setdefault((shape, like.dtype), [])
    try:
        memory = spares.pop()
    except IndexError:
        memory = empty(shape, dtype=like.dtype, device=like.device)
    loan = memory.numpy()  # lives exactly as long as the storage of the tensor made from it
    weakref.finalize(loan, spares.append, memory)
    return torch.from_numpy(loan)
