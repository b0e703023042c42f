"""The settings of the model and of its training."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from cgl_ext._errors import require, unknown
from cgl_ext._settings import check_fields
from cgl_ext.nn.backbone import Architecture


@dataclass(frozen=True)
class Training:
    """The keyword arguments of `Learner` beyond its own. The defaults are the papers'."""

    epochs: int = 200
    lr: float = 0.005
    weight_decay: float = 5e-4
    hidden: int = 256
    layers: int = 2
    norm: Literal["sym", "mean", "sum"] = "sym"
    bias: bool = True
    batch_size: int | None = None  # None: every training node at each step
    fanouts: tuple[int, ...] = (10, 25)  # sampled neighbours, from the input layer on
    dtype: Literal["float32", "float64"] = "float32"
    capture: bool = False  # on a GPU, replay each task's step as a CUDA graph

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("epochs", "lr", "hidden", "batch_size"):
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0, got {value}")
        require(self.weight_decay >= 0, f"weight_decay must be at least 0, got {self.weight_decay}")
        require(self.layers >= 2, f"layers must be at least 2, got {self.layers}")
        require(min(self.fanouts, default=0) > 0, f"fanouts must be above 0, got {self.fanouts}")

    @classmethod
    def named(cls, settings: dict[str, Any]) -> Training:
        names = [field.name for field in fields(cls)]
        for name in settings.keys() - set(names):
            raise unknown("setting", name, names)
        return cls(**settings)

    def architecture(self, features: int, classes: int) -> Architecture:
        return Architecture(features, classes, self.hidden, self.layers, self.norm, self.bias)
