"""What cat, puma, delome and ssm put in their memories, and the hooks that they are written in."""

from dataclasses import dataclass
from unittest.mock import patch

import pytest
import torch
from formulas import normalised
from streams import batches, small_learner, trained
from torch.nn.functional import cross_entropy, normalize

from cgl_ext import InputError, Strategy
from cgl_ext.strategies import PUMA, SSM, CaT, DeLoMe, cat, condensation, delome


def links_of(learner):
    links = torch.eye(learner.num_nodes, dtype=torch.float64)
    source, target = learner.graph.edge_index().cpu()
    links[target, source] = 1
    return links


def embedding(rows, label, weight):
    return normalize((rows @ weight).relu()).mean(0)


def gradient(rows, label, weight):
    loss = cross_entropy(rows @ weight, torch.full((len(rows),), label))
    return torch.autograd.grad(loss, weight, create_graph=True)[0]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("kind", "module", "hops", "statistic"),
    [(CaT, cat, 1, embedding), (DeLoMe, delome, 2, gradient)],
)
def test_the_rows_descend_the_matching_loss(kind, module, hops, statistic, sparse, real_device):
    stream, drawn = batches(1, sparse=sparse), []

    def noted(*arguments):
        drawn.extend(condensation.random_weights(*arguments))
        return drawn

    with patch.object(module, "random_weights", noted):
        strategy = kind(budget=3, encoders=4, feature_lr=0.03)
        learner = trained(strategy, stream, dtype="float64", device=real_device)
    (x, _, y), state = stream[0], learner.strategy.state
    nodes, labels, _ = state["memory"].cpu()
    real = normalised(links_of(learner), "sym").matrix_power(hops) @ x.double()
    # CaT trains all the task's rows at once, and DeLoMe those of one class.
    for together in [[0, 1]] if kind is CaT else [[0], [1]]:
        taken = torch.isin(labels, torch.tensor(together))
        rows = real[nodes[taken]].requires_grad_()
        adam = torch.optim.Adam([rows], 0.03 * (rows.square().sum() / rows.abs().sum()).item())
        for weight in (each.cpu().clone().requires_grad_() for each in drawn):
            adam.zero_grad()
            for c in together:
                found = statistic(rows[labels[taken] == c], c, weight)
                (found - statistic(real[y == c], c, weight)).square().sum().backward()
            adam.step()
        torch.testing.assert_close(state["rows"].cpu()[taken], rows.detach())
        assert not torch.allclose(rows, real[nodes[taken]])


@pytest.mark.parametrize("kind", [CaT, DeLoMe])
def test_condensation_brings_the_rows_nearer_to_their_class(kind):
    def gap(encoders):
        learner = trained(kind(budget=1, encoders=encoders, feature_lr=0.01), [batch])
        real = normalised(links_of(learner), "sym").float() @ batch[0]
        means = torch.stack([real[batch[2] == c].mean(0) for c in learner.strategy.memory.labels])
        return (normalize(learner.strategy.state["rows"]) - normalize(means)).norm()

    (batch,) = batches(1)
    assert gap(40) < gap(0) / 2


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_puma_matches_confident_guesses_for_new_nodes_next_to_labelled_ones(scenario):
    def matched(confidence):
        strategy = PUMA(encoders=1, encoder_width=64, confidence=confidence)
        learner = trained(strategy, stream[:1], epochs=30, lr=0.02, scenario=scenario)
        with patch.object(PUMA, "condense", autospec=True, side_effect=CaT.condense) as condense:
            learner.learn(*stream[1])
        return learner, condense.call_args.args[2]

    stream = [(x, e, y.where(torch.arange(40) < 20, -1)) for x, e, y in batches(2)]
    learner, real = matched(0.6)
    near = links_of(learner)[40:60, 60:].sum(0).nonzero()[:, 0] + 60
    assert real.nodes.tolist() == [*range(40, 60), *near.tolist()] and 0 < len(near) < 20
    assert torch.equal(real.labels, 2 + real.nodes % 2)
    sure, real = matched(1.0)
    assert len(real) == 20
    moved = (learner.strategy.state["rows"] != sure.strategy.state["rows"]).any(1)
    assert moved.all()


@pytest.mark.parametrize("directed", [False, True])
def test_ssm_keeps_a_fixed_number_of_new_neighbours_at_each_hop(directed, real_device):
    learner = trained(SSM(4, (2, 3)), batches(1), directed=directed, device=real_device)
    links, edges = links_of(learner), learner.strategy.state["subgraphs"].cpu()
    for centre in learner.strategy.memory.nodes.tolist():
        left = {*map(tuple, edges[1:, edges[0] == centre].T.tolist())}
        reached = last = {centre}
        for count in (2, 3):
            offered = {(s, t) for t in last for s in range(40) if links[t, s] and s not in reached}
            last = {s for s, _ in left & offered}
            assert len(last) == min(count, len({s for s, _ in offered}))
            assert left & offered == {(s, t) for s, t in offered if s in last}
            left, reached = left - offered, reached | last
        assert not left


@pytest.mark.parametrize(("draw", "share"), [("degree", 10 / 12), ("uniform", 1 / 2)])
def test_ssm_draws_neighbours_by_degree(draw, share):
    """Each of 300 stars has a labelled node between a leaf and a hub with eight more leaves."""
    star = torch.tensor([[0, 0, *[2] * 8], [1, 2, *range(3, 11)]])
    edges = torch.cat([star + 11 * k for k in range(300)], dim=1)
    y = torch.where(torch.arange(3300) % 11 == 0, 0, -1)
    learner = trained(SSM(300, (1,), draw), [(torch.ones(3300, 2), edges, y)], epochs=1)
    sources = learner.strategy.state["subgraphs"][1]
    assert (sources % 11 == 2).float().mean() == pytest.approx(share, abs=0.08)


def test_memory_counts_each_row_and_edge_once():
    for name in ("cat", "puma", "delome"):
        learner = trained(name)
        assert learner.stored_bytes == learner.replay_bytes == 60 * (12 * 4 + 3 * 8)
    learner = trained("ssm")
    edges, centres = learner.strategy.state["subgraphs"], learner.strategy.memory.nodes
    rows = len({*centres.tolist(), *edges.flatten().tolist()})
    assert learner.stored_bytes == learner.replay_bytes == rows * 12 * 4 + edges.nbytes + 60 * 3 * 8


def test_a_forgotten_node_takes_its_subgraph_with_it():
    learner = trained(SSM(budget=3), [(x, e, y % 2) for x, e, y in batches()])
    owners = learner.strategy.state["subgraphs"][0]
    assert torch.isin(owners, learner.strategy.memory.nodes).all()


@dataclass
class Declares(Strategy):
    declare: object = None

    def before_task(self, model, task):
        self.declare(self, task, task.examples[:2])


def test_subgraphs_that_no_buffer_holds_count_as_read():
    def declare(strategy, task, two):
        task.add_loss("own", task.batch(two, edges=torch.tensor([[0, 1], [7, 7], [0, 1]])))

    assert trained(Declares(declare), batches(1)).replay_bytes == 12 * 4 + 4 * 8


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda s, t, two: t.batch(two, edges=torch.tensor([[0], [1]])), r"int64 \[3, E\]"),
        (lambda s, t, two: t.batch(two, edges=torch.tensor([[5], [1], [5]])), "one of the exam"),
        (lambda s, t, two: t.batch(two, edges=torch.tensor([[0], [40], [0]])), "today's nodes"),
        (lambda s, t, two: t.train_on(two, features=torch.ones(2, 12)), 'edges="none"'),
        (lambda s, t, two: t.batch(two, edges="none", features=torch.ones(3, 12)), r"\[2, 12\]"),
        (lambda s, t, two: s.buffer.add(two, torch.ones(3, 12)), "one row for each"),
    ],
)
def test_a_hook_refuses_what_does_not_fit(declare, message):
    learner = small_learner(Declares(declare))
    with pytest.raises(InputError, match=message):
        learner.learn(*batches(1)[0])
