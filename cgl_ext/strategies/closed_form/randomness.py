"""Random numbers that follow from a seed alone, the same in every release of every library.

A state holds only the seed, and torch's global random state is neither read nor changed.
"""

import hashlib
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

_QUANTILES = np.array([NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)])
_ROUNDED = ((_QUANTILES * 256).round() / 256).astype(np.float32)


def normal_matrix(seed: int, height: int, width: int) -> Tensor:
    """Standard normal float32 numbers. Each byte of SHAKE-128 picks one of 256 quantiles."""
    stream = hashlib.shake_128(seed.to_bytes(8, "little")).digest(height * width)
    return torch.from_numpy(_ROUNDED[np.frombuffer(stream, np.uint8).reshape(height, width)])


def scrambled(values: Tensor, seed: int = 0) -> Tensor:
    """A hash of each int64, from 0 to 2**62. It is the low bits of SplitMix64."""
    values = (values + seed % 2**62) * -0x61C8864680B583EB
    for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1)):
        values = (values ^ (values >> shift) & (2 ** (64 - shift) - 1)) * factor
    return values & (2**62 - 1)
