"""What must not influence the weights, and what must not influence a prediction."""

import copy

import pytest
import torch
from streams import EVERY_STRATEGY, assert_same_state, batches, quick_settings, trained

import cgl_ext as cgl
from cgl_ext.data import cut_tasks, generate
from cgl_ext.experiment import job


def states_of_a_run(strategy, edges, nodes, scramble):
    """The learner's state after each task of an experiment whose data set is changed by
    `scramble(dataset, stream)` once the stream is cut."""
    states, learn = [], cgl.Learner.learn

    def cut_and_scramble(dataset, *arguments):
        dataset = copy.deepcopy(dataset)  # a run cuts more than once
        stream = cut_tasks(dataset, *arguments)
        scramble(dataset, stream)
        return stream

    def learn_and_record(learner, *arguments, **keywords):
        learn(learner, *arguments, **keywords)
        if learner.num_tasks > len(states):
            states.append(copy.deepcopy(learner.state_dict()))

    settings = {"epochs": 2, "hidden": 8} | quick_settings(strategy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "cut_tasks", cut_and_scramble)
        patch.setattr(cgl.Learner, "learn", learn_and_record)
        cgl.run(generate(nodes, 6, 8), strategy, edges=edges, progress=False, **settings)
    return states


def held_out_labels(dataset, stream):
    for arrival in list(stream):
        for split in (arrival.val, arrival.test):
            dataset.y[stream.nodes[split.nodes]] = split.labels[torch.randperm(len(split.labels))]


def last_tasks_features(dataset, stream):
    dataset.x[stream.nodes[-len(stream[-1].x) :]] += 100 * torch.randn(8)


# From 256 nodes on, `analytic` keeps running sums, which the last two cases reach.
@pytest.mark.parametrize(
    ("strategy", "nodes"),
    [*((name, 150) for name in EVERY_STRATEGY), ("analytic", 600), ("analytic", 900)],
)
@pytest.mark.parametrize("edges", ["evolving", "isolated", "full"])
def test_held_out_labels_and_future_nodes_change_no_weight(strategy, nodes, edges):
    clean = states_of_a_run(strategy, edges, nodes, lambda *_: None)
    assert len(clean) == 3
    assert_same_state(states_of_a_run(strategy, edges, nodes, held_out_labels), clean)
    if edges != "full":
        changed = states_of_a_run(strategy, edges, nodes, last_tasks_features)
        assert_same_state(changed[:2], clean[:2])
        with pytest.raises(AssertionError):  # they do count once they have arrived
            assert_same_state(changed[2], clean[2])


@pytest.mark.parametrize("strategy", EVERY_STRATEGY)
def test_a_prediction_does_not_depend_on_the_other_nodes_asked_about(strategy):
    learner = trained(strategy, batches(2), dtype="float64")
    whole = learner.scores()
    for nodes in (torch.tensor([7]), torch.tensor([79, 3, 3, 41]), torch.randperm(80)[:50]):
        torch.testing.assert_close(learner.scores(nodes), whole[nodes], rtol=1e-9, atol=1e-11)
