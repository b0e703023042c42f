"""Each part of `stacked` against its definition in dense float64."""

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize, one_hot

from cgl_ext.features import FeatureStore, SparseRows
from cgl_ext.graph import Graph
from cgl_ext.strategies.closed_form.randomness import scrambled
from cgl_ext.strategies.closed_form.ridge import CentredRidge, Sums
from cgl_ext.strategies.closed_form.stacked import combiner, neighbours, wide
from cgl_ext.strategies.closed_form.stacked.columns import NarrowColumns, Table, sort_columns
from cgl_ext.strategies.closed_form.stacked.folds import Folds


def random_graph(nodes, directed):
    """A graph, its matrix of neighbours' means, and its Â."""
    graph = Graph.from_edge_index(torch.randint(nodes, (2, 4 * nodes)), nodes, directed)
    source, target = graph.edge_index()
    adjacency = torch.zeros(nodes, nodes).double()
    adjacency[target, source] = 1
    scale = (adjacency.sum(1) + 1).rsqrt()
    return graph, normalize(adjacency, 1), scale[:, None] * (adjacency + torch.eye(nodes)) * scale


def centred_ridge(z, targets, penalty):
    """The function from rows to their scores."""
    centred = z - z.mean(0)
    gram = centred.T @ centred + penalty * torch.eye(z.shape[1])
    return lambda rows: (rows - z.mean(0)) @ torch.linalg.solve(gram, centred.T @ targets.to(z))


def test_left_out_scores_equal_a_fit_without_the_row():
    y, z = torch.arange(30) % 3, torch.rand(30, 40).double()
    sums = Sums.zeros(40, z.device)
    sums.add(z, y)
    fit, penalty = CentredRidge(sums, 1e-3), 1e-3 * z.square().sum()
    expected = centred_ridge(z, one_hot(y), penalty)(z)
    torch.testing.assert_close(z @ fit.weight + fit.offset, expected)
    for row in (0, 29):
        rest = torch.arange(30) != row
        expected = centred_ridge(z[rest], one_hot(y[rest]), penalty)(z[row])
        torch.testing.assert_close(fit.left_out(z, y)[row], expected)


@pytest.mark.parametrize("directed", [False, True])
def test_label_shares_are_walks_that_end_elsewhere(directed):
    graph, mean, _ = random_graph(20, directed)
    labels = one_hot(torch.randint(3, (20,))).float()
    hops, returns = neighbours.Hops(graph, None), neighbours.chance_of_return(graph)
    shares = torch.stack(neighbours.label_shares(hops, labels, returns)).double()
    expected = torch.stack([mean, (mean @ mean).fill_diagonal_(0)]) @ labels.double()
    torch.testing.assert_close(shares, expected, rtol=0, atol=1e-6)
    assert returns.any() and torch.equal(shares == 0, expected == 0)


@pytest.mark.parametrize("directed", [False, True])
def test_wide_experts_equal_dense_ridges_on_the_other_folds(monkeypatch, directed):
    monkeypatch.setattr(wide, "TOLERANCE", 1e-5)
    graph, mean, sym = random_graph(60, directed)
    x, y = normalize((torch.rand(60, 90) < 0.1).float()), torch.randint(-1, 3, (60,))
    folds = Folds.of(y, 3, scrambled(torch.arange(60)), hold_all=True)
    experts = wide.WideExperts(graph, SparseRows.of(x), torch.arange(90), seed=0)
    weights, held_out = experts.fit(folds)
    scores, first, x = experts.scores(weights, torch.arange(60)), folds.sizes[0], x.double()
    for expert, z in enumerate([x, x + sym @ x + sym @ sym @ x, mean @ x]):
        z = z * experts._scales[expert]
        assert ((z.norm(dim=1) - 1).abs() < 0.35)[z.any(1)].all()
        rows, targets = z[folds.nodes], folds.one_hot()
        whole = centred_ridge(rows, targets, wide.RIDGE)(z)
        fold = centred_ridge(rows[first:], targets[first:], wide.RIDGE)(rows[:first])
        torch.testing.assert_close(scores[expert].double(), whole, rtol=0, atol=1e-4)
        torch.testing.assert_close(held_out[expert][:first].double(), fold, rtol=0, atol=1e-4)


def test_the_combiner_ends_where_its_posterior_is_flat():
    y = torch.randint(3, (500,))
    scores = [torch.randn(500, 3) + signal * one_hot(y) for signal in (1.0, 0.0, -0.5)]
    found = combiner._regress(scores, y, [1.0, 1.0, 1.0], torch.zeros(3))
    weights, biases = (part.double().requires_grad_() for part in found)
    loss = cross_entropy(torch.stack(scores, 2).double() @ weights + biases, y, reduction="sum")
    for distance, deviation in (
        (weights - 1, combiner.WEIGHT_DEVIATION),
        (weights.clamp(max=0), combiner.NEGATIVE_DEVIATION),
        (biases, combiner.BIAS_DEVIATION),
    ):
        loss += (distance / deviation).square().sum() / 2
    assert weights[2] < 0 and torch.cat(torch.autograd.grad(loss, [weights, biases])).norm() < 0.05


@pytest.mark.parametrize("form", [torch.clone, SparseRows.of])
def test_columns_are_sorted_and_scaled_by_their_values(form):
    x = torch.zeros(300, 304).double()
    x[:, 0] = 1.7e9 + torch.arange(300).double() % 3  # This is a number with a gap.
    x[0, 0] = torch.nan
    x[:100, 1] = 1  # This is a frequent category, and the next is never used.
    x[:3, 3] = 250  # This is a rare amount.
    x[:, 4:] = torch.eye(300)
    table = Table(FeatureStore(304, x.dtype, x.device).append(form(x)))
    narrow_columns, wide_columns = sort_columns(table, 300)
    assert narrow_columns.tolist() == [0, 1, 3] and wide_columns.tolist() == [1, *range(3, 304)]
    rows = NarrowColumns.measure(table, narrow_columns, table.nodes).encode(table, table.nodes)
    assert rows[:4].tolist() == [[0, 1, 1, 1], [0, 1, 1, 0], [1, 1, 1, 0], [-1, 1, 0, 0]]


def test_the_hash_is_splitmix64():
    assert scrambled(torch.tensor([1, 2])).tolist() == [
        value % 2**62 for value in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)
    ]
