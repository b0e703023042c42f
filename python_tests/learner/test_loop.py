"""Mini-batches, dropout, early stopping, and what stays bounded over many batches."""

from dataclasses import dataclass

import pytest
import torch
from plain_runs import stored_nodes
from streams import batches, small_learner, trained
from torch.nn.functional import cross_entropy

from cgl_ext import InputError, Strategy
from cgl_ext.features import FeatureStore
from cgl_ext.nn.field import View
from cgl_ext.ops.sparse_matmul import sparse_matmul
from cgl_ext.strategies import ERGNN, GEM, TEM, make_strategy


@dataclass
class Recorder(Strategy):
    def before_task(self, model, task):
        self.steps = []

    def loss(self, step, task_loss):
        labels = step.select(step.task.examples.labels)
        self.steps.append((step.logits().detach(), labels, task_loss.detach()))
        return task_loss


def test_a_mini_batch_weights_each_class_by_its_count_in_the_whole_task():
    x, edges, _ = batches(1)[0]
    y = (torch.arange(40) % 5 == 0).long()
    steps = trained(Recorder(), [(x, edges, y)], batch_size=13, epochs=1).strategy.steps
    assert [len(labels) for _, labels, _ in steps] == [13, 13, 14]
    for logits, labels, loss in steps:
        torch.testing.assert_close(loss, cross_entropy(logits, labels, 1 / y.bincount()))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("strategy", "options"), [("ewc", {}), ("tem", {}), ("gem", {"backbone": "sage"})]
)
def test_dropout_is_seeded_and_off_for_predictions(strategy, options, sparse, real_device):
    def run(dropout):
        return trained(
            strategy, batches(sparse=sparse), dropout=dropout, device=real_device, **options
        )

    first, again = run(0.5), run(0.5)
    assert torch.equal(first.scores(), again.scores()) and torch.equal(
        first.scores(), first.scores()
    )
    assert not torch.allclose(first.scores(), run(0.0).scores())


@pytest.mark.parametrize("sparse", [False, True])
def test_patience_ends_a_task_at_its_best_weights(sparse):
    x, edges, y = batches(1, sparse=sparse)[0]
    held, losses = torch.arange(30, 40), []
    wrong = y[held].where(held < 37, 1 - y[held])  # So the validation loss has a least value.
    learner = small_learner("bare", epochs=300, patience=4, lr=0.02)

    def note(*_):
        view = learner.model.prepare([View(learner.graph, held, FeatureStore.of(x))])
        weight = 1 / wrong.bincount()
        losses.append(cross_entropy(learner.model(view).logits, wrong, weight).item())

    learner.learn(x, edges)
    learner.learn(labels=(range(30), y[:30]), validation=(held, wrong), progress=note)
    assert 5 < len(losses) == losses.index(min(losses)) + 5 < 300
    final = cross_entropy(learner.scores(held), wrong, 1 / wrong.bincount())
    assert final.item() == pytest.approx(min(losses), rel=1e-5)
    with pytest.raises(InputError, match="patience needs nodes"):
        learner.learn(labels=(held, y[held]))


def same_classes(count, sparse=False):
    return [(x, edges, y % 2) for x, edges, y in batches(count, size=12, sparse=sparse)]


@pytest.mark.parametrize(
    ("strategy", "most"),
    [
        (ERGNN(budget=4), 8),
        (TEM(budget=4), 8),
        (make_strategy("metaclgraph", budget=4), 8),
        (make_strategy("ssm", budget=4), 8),
        *((make_strategy(name, budget=4, encoders=1), 8) for name in ("cat", "puma", "delome")),
        (make_strategy("bare+ssrm"), 20),
        (GEM(memories=5, most_tasks=3), 15),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("sparse", [False, True])
def test_memory_stays_bounded_when_the_same_classes_keep_coming(strategy, most, sparse):
    nodes = stored_nodes(trained(strategy, same_classes(6, sparse), epochs=1))
    assert len(nodes) == len(nodes.unique()) == most


def test_tem_goes_on_from_dense_rows_with_mixtures():
    """A state of format 1 has dense rows, even of sparse features."""
    *first, third, last = batches(4, sparse=True)
    mixed, dense = (trained("tem", first, dtype="float64") for _ in range(2))
    (rows,) = dense.strategy.buffer.rows
    features = dense.features.dense(torch.arange(rows.width))
    dense.strategy.state["rows"] = sparse_matmul(rows, features)
    del dense.strategy.state["mixtures"]
    for learner in mixed, dense:
        learner.learn(*third)
        learner.learn(*last)
    torch.testing.assert_close(mixed.scores(), dense.scores())


def test_replay_bytes_count_the_neighbourhoods_that_are_read():
    """Each task is a path of ten nodes, of which only the two ends have labels."""
    path = torch.stack([torch.arange(9), torch.arange(1, 10)])
    stream = [(torch.rand(10, 5), path + 10 * t, [2 * t, *[-1] * 8, 2 * t + 1]) for t in range(2)]

    def extra(strategy):
        learner = trained(strategy, stream)
        return learner.replay_bytes - learner.stored_bytes

    assert extra("bare") == extra("ewc") == extra("ergnn") == 0
    # Each end reads two more nodes, its own edge, and the two edges of its neighbour.
    assert extra("gem") == extra("joint") == 2 * (2 * 5 * 4 + 3 * 8)
