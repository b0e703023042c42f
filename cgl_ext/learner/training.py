"""The settings of the model and of its training."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cgl_ext._errors import require, unknown
from cgl_ext._settings import check_fields
from cgl_ext.nn.backbone import Architecture
from cgl_ext.strategies import Strategy

_OF_STEPS = ("epochs", "lr", "weight_decay", "batch_size", "fanouts", "patience", "capture")


@dataclass(frozen=True)
class Training:
    """The keyword arguments of `Learner` beyond its own. The defaults are the papers'."""

    epochs: PositiveInt = 200
    lr: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 5e-4
    hidden: PositiveInt = 256
    layers: Annotated[int, Field(ge=2)] = 2
    norm: Literal["sym", "mean", "sum"] = "sym"
    bias: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0  # The share of hidden units dropped.
    batch_size: PositiveInt | None = None  # None takes every training node at each step.
    fanouts: tuple[PositiveInt, ...] = (10, 25)  # Sampled neighbours, from the input layer on.
    patience: PositiveInt | None = None  # Epochs without a better validation loss before a stop.
    dtype: Literal["float32", "float64"] = "float32"
    capture: bool = False  # On a GPU, replay each task's step as a CUDA graph.

    def __post_init__(self) -> None:
        check_fields(self)
        require(len(self.fanouts) > 0, "fanouts must have at least one number")

    @classmethod
    def named(cls, settings: dict[str, Any]) -> Training:
        names = [field.name for field in fields(cls)]
        for name in settings.keys() - set(names):
            raise unknown("setting", name, names)
        return cls(**settings)

    @classmethod
    def used_by(cls, strategy: Strategy) -> list[str]:
        """The names of the settings that make a difference to `strategy`."""
        used = {"dtype", *strategy.model_settings, *(_OF_STEPS if strategy.takes_steps else ())}
        return [field.name for field in fields(cls) if field.name in used]

    def architecture(self, features: int, classes: int) -> Architecture:
        shape = self.hidden, self.layers, self.norm, self.bias, self.dropout
        return Architecture(features, classes, *shape)
