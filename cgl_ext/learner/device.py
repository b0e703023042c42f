"""The choice of a device."""

import torch

from cgl_ext import _C
from cgl_ext._errors import require, unknown


def pick_device(device: str | torch.device) -> torch.device:
    """`"auto"` is a GPU if there is one and this build has its kernels."""
    built = bool(_C.build_info()["cuda_architectures"])
    if device == "auto":
        usable = (
            built and torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
        )
        device = "cuda" if usable else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError:
        raise unknown("device", device, ["auto", "cpu", "cuda"]) from None
    if device.type == "cpu":
        return torch.device("cpu")
    require(device.type == "cuda", f"device must be auto, cpu or cuda, got {device}")
    require((device.index or 0) < torch.cuda.device_count(), f"torch finds no device {device}")
    require(built, "cgl_ext was built without CUDA: put nvcc on PATH and reinstall with CGL_CUDA=1")
    return torch.empty(0, device=device).device
