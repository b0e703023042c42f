from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from cgl_ext.nn.backbone import Backbone
from cgl_ext.strategies.cat import CaT
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.task import Task


@dataclass
class PUMA(CaT):
    """Pseudo-label guided memory: CaT with wide encoders and a model that is trained from scratch
    at each task. The model then labels the task's other nodes, and those with a probability over
    `confidence` join the real nodes in a second round of condensation."""

    encoders: NonNegativeInt = 20
    encoder_width: PositiveInt = 1024
    feature_lr: PositiveFloat = 0.01
    confidence: Annotated[float, Field(ge=0, le=1)] = 0.8

    def before_task(self, model: Backbone, task: Task) -> None:
        task.restart()
        super().before_task(model, task)

    def after_task(self, model: Backbone, task: Task) -> None:
        guessed = self.pseudo_labelled(task)
        if len(guessed) and len(self.new):
            (rows,) = self.buffer.rows
            assert isinstance(rows, torch.Tensor)
            newest = rows[-len(self.new) :]
            newest.copy_(self.condense(task, task.examples + guessed, newest))

    def pseudo_labelled(self, task: Task) -> Examples:
        # A batch may bring nodes of classes that are still to come, which the model would mistake
        # for those that it knows. Few of them are next to a training node.
        near = task.graph.block(task.examples.nodes, transpose=False).sources
        nodes = task.unlabelled[torch.isin(task.unlabelled, near)]
        if not len(nodes):
            return task.examples[:0]
        probability, labels = task.probabilities(nodes).max(dim=1)
        guessed = Examples(nodes, labels, torch.full_like(nodes, task.index))
        return guessed[probability > self.confidence]
