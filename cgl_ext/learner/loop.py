"""The training loop of one task."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cgl_ext._errors import InputError
from cgl_ext.graph import Block, Graph
from cgl_ext.learner.capture import captured
from cgl_ext.learner.stopping import EarlyStopping
from cgl_ext.learner.training import Training
from cgl_ext.nn.backbone import Weights
from cgl_ext.nn.plan import Pass, Targets
from cgl_ext.strategies import Step, Strategy, Task
from cgl_ext.strategies.descent import Descent
from cgl_ext.strategies.optimizer import Adam
from cgl_ext.strategies.step import MiniBatch

type Progress = Callable[[int, int], None]  # It takes the epochs done, and the epochs in all.
CHECK_EVERY = 20  # Epochs between looks at the loss, each of which waits for a GPU.
WARM_UP = 3  # Eager epochs before a capture, which do all lazy preparation.


def train(
    strategy: Strategy,
    task: Task,
    optimizer: Adam,
    training: Training,
    draws: torch.Generator,
    progress: Progress | None,
    stopping: EarlyStopping | None,
) -> None:
    """Take all of a task's steps. `draws` shuffles and samples the mini-batches."""
    parts = strategy.parts()
    hooks = _overridden(parts, "loss"), _overridden(parts, "adjust_gradients")
    descent = Descent(task, optimizer, *hooks, _held(parts, optimizer.weights))

    def step(mini_batch: MiniBatch | None = None) -> Tensor:
        return parts[0].take_step(Step(descent, optimizer.weights, mini_batch)).detach()

    def sampled_epoch() -> Tensor:
        return torch.stack([step(part) for part in mini_batches(task, training, draws)]).mean()

    epoch: Callable[[], Tensor] = step
    if training.batch_size is not None:
        # The other batches are still prepared once.
        task.plan.share([part for part in task.plan.shared if part is not task.main])
        epoch = sampled_epoch
    if training.capture and task.store.device.type == "cuda":
        if epoch is step and not training.dropout and all(part.capturable for part in parts):
            epoch = captured(step, WARM_UP, task.store.device, task.note)
        else:
            task.note(
                "steps run eagerly: mini-batches, dropout and strategies that are not capturable "
                "cannot replay"
            )

    task.plan.started = True
    try:
        for done in range(1, training.epochs + 1):
            descent.resume()
            loss = epoch()
            last = done == training.epochs or (stopping is not None and stopping.is_due())
            if done % CHECK_EVERY == 0 or last or training.batch_size:
                require_finite(task, "the loss", loss)
            if progress:
                progress(done, training.epochs)
            if last:
                break
    finally:
        descent.release()
    descent.check()
    if stopping:
        stopping.restore()


def require_finite(task: Task, what: str, *tensors: Tensor) -> None:
    # A NaN or an infinity reaches an extreme, and finding those needs no temporary.
    extremes = [end for tensor in tensors if tensor.numel() for end in tensor.detach().aminmax()]
    if not all(end.isfinite() for end in extremes):
        raise InputError(
            f"task {task.index + 1}: {what} stopped being finite; "
            "lower lr or the strategy's weights, or scale the features"
        )


def mini_batches(task: Task, training: Training, draws: torch.Generator) -> Iterator[MiniBatch]:
    """One epoch's shuffled parts of the main batch, each on newly sampled neighbourhoods."""
    assert training.batch_size is not None
    main = task.main

    def sample(graph: Graph, rows: Tensor, layer: int) -> Block:
        fanout = training.fanouts[min(layer, len(training.fanouts) - 1)]
        seed = int(torch.randint(2**62, (), generator=draws))
        return graph.sample_block(rows, fanout, seed, transpose=False)

    order = torch.randperm(len(main.labels), generator=draws).to(main.labels.device)
    # A last node on its own joins the batch before it, since batch norm refuses a single row.
    end = len(order) - (training.batch_size > 1)
    for index in order.tensor_split(list(range(training.batch_size, end, training.batch_size))):
        view = main.view._replace(rows=main.view.rows[index])
        mask = None if main.mask is None else main.mask[index]
        part = Targets(view, main.labels[index], main.weights[index], mask)
        yield MiniBatch(index, part, Pass(task.model, [part], sample))


def _overridden(parts: list[Strategy], hook: str) -> list[Any]:
    """The strategies' versions of a hook, less those that are the one that does nothing."""
    hooks = [getattr(part, hook) for part in parts]
    return [
        each for each in hooks if getattr(each, "__func__", None) is not getattr(Strategy, hook)
    ]


def _held(parts: list[Strategy], weights: Weights) -> Weights:
    """The tensors in the strategies' attributes and states, other than `weights` themselves."""

    def search(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
        if isinstance(value, nn.Module):
            value = dict(value.named_parameters())
        if isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from search(f"{name}.{key}", item)
        elif isinstance(value, Tensor) and value.layout == torch.strided:
            yield name, value

    trained = {id(weight) for weight in weights.values()}
    found = (pair for part in parts for pair in search(type(part).__name__, vars(part)))
    return {name: tensor for name, tensor in found if id(tensor) not in trained}
