"""The weights of a layer, with the names, shapes and first values that PyG gives them."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter, is_lazy

from cgl_ext._errors import InputError


class Linear(nn.Module):
    """`x @ weight.T + bias`. With `in_channels=-1`, the first input or state sets the size."""

    def __init__(
        self, in_channels: int, out_channels: int, bias: bool = True, glorot: bool = False
    ) -> None:
        super().__init__()
        self.out_channels, self.glorot = out_channels, glorot
        self.weight: Tensor = UninitializedParameter()
        if in_channels > 0:
            self.weight = nn.Parameter(torch.empty(out_channels, in_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.reset_parameters()

    @property
    def in_channels(self) -> int:
        """The width of the input, or -1 until it is known."""
        return -1 if is_lazy(self.weight) else self.weight.shape[1]

    def reset_parameters(self) -> None:
        """Draw new weights, if their size is known."""
        if (inputs := self.in_channels) <= 0:
            return
        bound = (6 / (inputs + self.out_channels)) ** 0.5 if self.glorot else inputs**-0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -(inputs**-0.5), inputs**-0.5)

    def weight_for(self, x: Tensor) -> Tensor:
        """Return the weight as `[in_channels, out_channels]`, after checking that `x` fits it."""
        if isinstance(self.weight, UninitializedParameter):
            self._materialize(x.shape[-1])
        weight = self.weight
        if x.shape[-1] != weight.shape[1]:
            raise InputError(f"expected x of shape [nodes, {weight.shape[1]}], got {list(x.shape)}")
        if x.dtype != weight.dtype and not torch.is_autocast_enabled(x.device.type):
            raise TypeError(f"x is {x.dtype} and the layer {weight.dtype}: convert one with .to")
        return weight.t()

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight_for(x).t(), self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"

    def _materialize(self, in_channels: int) -> None:
        assert isinstance(self.weight, UninitializedParameter)
        # A dry run in inference mode must still leave weights that can be trained.
        with torch.inference_mode(False):
            self.weight.materialize((self.out_channels, in_channels))
            self.reset_parameters()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A weight without a size cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or is_lazy(self.weight))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        saved = state_dict.get(f"{prefix}weight")
        if saved is not None and is_lazy(saved) and not is_lazy(self.weight):
            self.weight = copy.deepcopy(saved)
        elif saved is not None and is_lazy(self.weight) and not is_lazy(saved):
            self._materialize(saved.shape[-1])
        super()._load_from_state_dict(state_dict, prefix, *args)
