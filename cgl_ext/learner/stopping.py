"""Early stopping, on validation nodes that the strategy never sees."""

import math

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.learner.labels import Labels
from cgl_ext.nn.plan import Targets
from cgl_ext.strategies import Examples, Task


class EarlyStopping:
    """Ends a task after `patience` epochs without a lower validation loss, at its best weights."""

    def __init__(self, task: Task, validation: Targets, patience: int) -> None:
        self._model, self._validation, self._patience = task.model, validation, patience
        self._constants = task.model.prepare([validation.view])
        self._least, self._waited = math.inf, 0
        self._best: dict[str, Tensor] = {}

    @staticmethod
    def of(
        task: Task, labels: Labels, validation: tuple[Tensor, Tensor] | None, patience: int | None
    ) -> EarlyStopping | None:
        """For nodes and their labels, of which those of the task's classes count."""
        if patience is None:
            return None
        nodes, given = validation or (labels.classes[:0],) * 2
        at, columns = ((given[:, None] == labels.classes) & labels.tasks[-1]).nonzero().T
        require(
            len(at) > 0,
            "patience needs nodes of the task's classes: pass validation=(nodes, labels)",
        )
        nodes = nodes[at]
        require(len(nodes.unique()) == len(nodes), "validation lists a node more than once")
        examples = Examples(nodes, columns, torch.full_like(nodes, task.index))
        return EarlyStopping(task, task.targets(examples), patience)

    @torch.no_grad()
    def is_due(self) -> bool:
        """Measure the present weights, and return whether to stop."""
        self._model.eval()
        loss = float(self._validation.loss(self._model(self._constants).logits))
        self._model.train()
        self._waited += 1
        if loss < self._least:
            self._least, self._waited = loss, 0
            self._best = {name: value.clone() for name, value in self._model.state_dict().items()}
        return self._waited >= self._patience

    def restore(self) -> None:
        """Go back to the best weights, which may be those of the last epoch."""
        self.is_due()
        if self._best:
            self._model.load_state_dict(self._best)
