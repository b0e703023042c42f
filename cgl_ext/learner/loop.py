"""The training loop of one task."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext.graph import Block, Graph
from cgl_ext.learner.capture import captured
from cgl_ext.learner.training import Training
from cgl_ext.strategies import Step, Strategy, Task
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.step import MiniBatch
from cgl_ext.strategies.task import Batch, Pass

Progress = Callable[[int, int], None]  # (epochs done, epochs)
CHECK_EVERY = 20  # epochs between looks at the loss, each of which waits for a GPU
WARM_UP = 3  # eager epochs before a capture, which do all lazy preparation


def train(
    strategy: Strategy,
    task: Task,
    optimizer: Adam,
    training: Training,
    progress: Progress | None,
    note: Callable[[str], None],
) -> None:
    """Take all of a task's steps."""

    def step(mini_batch: MiniBatch | None = None) -> Tensor:
        now = Step(task, optimizer.weights, optimizer, strategy.loss, mini_batch)
        return strategy.take_step(now).detach()

    def sampled_epoch() -> Tensor:
        return torch.stack([step(part) for part in mini_batches(task, training)]).mean()

    epoch: Callable[[], Tensor] = step
    capture = training.capture and task.store.device.type == "cuda"
    if training.batch_size is not None:
        task.shared.remove(task.main)  # the other batches are still prepared once
        epoch = sampled_epoch
    if capture and (training.batch_size is not None or not strategy.capturable):
        note("steps run eagerly: mini-batches and strategies that are not capturable cannot replay")
    elif capture:
        epoch = captured(step, WARM_UP, task.store.device, note)

    for done in range(1, training.epochs + 1):
        loss = epoch()
        if done % CHECK_EVERY == 0 or done == training.epochs or training.batch_size:
            require_finite(task, "the loss", loss)
            if progress:
                progress(done, training.epochs)


def require_finite(task: Task, what: str, *tensors: Tensor) -> None:
    # Inf - inf is NaN too, and a sum is one pass with no temporary.
    if not all(tensor.detach().sum(dtype=torch.float64).isfinite() for tensor in tensors):
        raise InputError(
            f"task {task.index + 1}: {what} stopped being finite; "
            "lower lr or the strategy's weights, or scale the features"
        )


def mini_batches(task: Task, training: Training) -> Iterator[MiniBatch]:
    """One epoch's shuffled parts of the main batch, each on newly sampled neighbourhoods."""
    assert training.batch_size is not None
    main = task.main

    # These draws use torch's own generator, so the strategy's are those of a full-batch run.
    def sample(graph: Graph, rows: Tensor, layer: int) -> Block:
        seed = int(torch.randint(2**62, ()))
        return graph.sample_block(
            rows, training.fanouts[min(layer, len(training.fanouts) - 1)], seed
        )

    for index in torch.randperm(len(main.labels)).to(main.labels.device).split(training.batch_size):
        view = main.view._replace(rows=main.view.rows[index])
        mask = None if main.mask is None else main.mask[index]
        part = Batch(view, main.labels[index], main.weights[index], mask)
        yield MiniBatch(index, part, Pass(task.model, [part], sample))
