"""Each strategy stores the nodes that its sampler should pick."""

from functools import partial

import pytest
import torch
from plain_runs import Setting, features_of, learner_for, small_stream, stored_nodes

from cgl_ext import Learner
from cgl_ext.strategies import make_strategy

BUDGET = 4


def after_one_task(name, setting=Setting(), size=90, seed=0, **settings):  # noqa: B008
    """The learner, its task, and which of the task's training nodes it stored."""
    (arrival,) = small_stream(setting, sizes=(size,))
    learner = learner_for(name, setting, seed=seed, **settings)
    learner.learn(arrival.x, arrival.edge_index, labels=arrival.train)
    stored = torch.isin(arrival.train[0], stored_nodes(learner))
    assert stored.sum() == len(stored_nodes(learner))  # training nodes only, each once
    return learner, arrival, stored


def assert_lowest_in_each_class(keys, labels, stored):
    for label in labels.unique():
        own = keys[labels == label].sort().values
        assert own[BUDGET] < own.median()  # so a wrong choice would show
        assert torch.equal(keys[stored & (labels == label)].sort().values, own[:BUDGET])


def points(learner, arrival, space):
    nodes = arrival.train[0]
    return learner.embed(nodes) if space == "hidden" else features_of([arrival])[nodes]


@pytest.mark.parametrize(
    ("name", "settings", "sparse"),
    [
        ("ergnn", {}, False),
        ("ergnn", {}, True),
        ("ergnn", {"space": "hidden"}, False),
        ("ergnn", {"variant": "cglb"}, False),
        ("metaclgraph", {}, False),
    ],
)
def test_coverage_keeps_the_nodes_with_fewest_strangers_near(name, settings, sparse):
    run = partial(after_one_task, name, Setting(sparse=sparse), budget=BUDGET, **settings)
    learner, arrival, _ = run()  # the first task's weights do not depend on the radius
    x, labels = points(learner, arrival, settings.get("space")), arrival.train[1]
    distances, strangers = (x[:, None] - x).norm(dim=2), labels[:, None] != labels
    radius = 1.001 * float(distances[strangers].quantile(0.6))
    counts = ((distances < radius) & strangers).sum(1)
    assert_lowest_in_each_class(counts, labels, run(radius=radius)[2])


@pytest.mark.parametrize("space", ["features", "hidden"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_mean_sampler_keeps_the_nodes_nearest_their_class_mean(space, sparse):
    learner, arrival, stored = after_one_task(
        "ergnn", Setting(sparse=sparse), budget=BUDGET, sampler="mean", space=space
    )
    x, labels = points(learner, arrival, space), arrival.train[1]
    means = torch.stack([x[labels == label].mean(0) for label in labels])
    assert_lowest_in_each_class((x - means).norm(dim=1), labels, stored)


@pytest.mark.parametrize(
    ("name", "settings", "kept"),
    [
        ("ergnn", {"sampler": "random", "budget": BUDGET}, BUDGET),
        ("gem", {"memories": 2 * BUDGET}, BUDGET),
        ("tem", {"budget": BUDGET}, BUDGET),
        ("bare+ssrm", {}, 10),
        ("joint+ssrm", {}, 10),
    ],
)
def test_random_samples_are_balanced_and_seeded(name, settings, kept):
    (_, arrival, stored), again, other = (
        after_one_task(name, seed=seed, **settings) for seed in (0, 0, 1)
    )
    assert arrival.train[1][stored].unique(return_counts=True)[1].tolist() == [kept, kept]
    assert torch.equal(stored, again[2])
    assert not torch.equal(stored, other[2])


def test_gem_fills_its_memory_from_the_larger_class():
    _, arrival, stored = after_one_task("gem", memories=54)
    labels = arrival.train[1]
    small = labels == labels.unique()[labels.unique(return_counts=True)[1].argmin()]
    assert small.sum() < 27
    assert stored[small].all()
    assert stored.sum() == 54


@pytest.mark.parametrize("sampler", ["coverage", "mean", "random"])
def test_a_class_smaller_than_the_budget_is_kept_whole(sampler):
    assert after_one_task("ergnn", size=12, budget=50, sampler=sampler)[2].all()


@pytest.mark.parametrize(
    ("name", "settings", "share"), [("tem", {}, 10 / 12), ("ergnn", {"sampler": "random"}, 1 / 2)]
)
def test_tem_draws_by_degree_and_the_random_sampler_does_not(name, settings, share):
    """Each class has a node of degree 10 and one of degree 2, their self loops counted."""
    classes = 600
    hubs, others = torch.arange(classes), classes + torch.arange(classes)
    ends = torch.cat([hubs.repeat(9), others])
    edges = torch.stack([ends, 2 * classes + torch.arange(len(ends))])
    y = torch.cat([hubs, hubs, torch.full_like(ends, -1)])
    learner = Learner(make_strategy(name, budget=1, **settings), device="cpu", epochs=1, hidden=4)
    learner.learn(torch.ones(len(y), 1), edges, y)
    drawn_hubs = (stored_nodes(learner) < classes).double().mean()
    assert abs(drawn_hubs - share) < 3 * (share * (1 - share) / classes) ** 0.5
