"""The checks that two contenders gave the same answer."""

import numpy as np
import torch
from baselines.strategies import PEERS
from baselines.trainer import TEST, TRAIN, VALIDATION, Data
from draws import recording_draws

from cgl_ext import Learner
from cgl_ext.data import Protocol, cut_tasks
from cgl_ext.strategies import make_strategy


def agree_in_norm(ours, theirs):
    """Each pair differs by under 1% of its norm, which allows for a ReLU that rounding flips."""
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape
        assert (mine - other).norm() <= 1e-2 * other.norm()


def peers_data(dataset):
    """`dataset` in the peer's form, with the classes that `cgl.run` puts in each task."""
    tasks = [task for task, arrival in enumerate(cut_tasks(dataset)) for _ in arrival.classes]
    return Data.of(dataset.x, dataset.edge_index, dataset.y, tasks)


def scores_from_the_same_draws(dataset, edges, strategy, settings, **training):
    """The held-out nodes' final scores from a `Learner` and from the peer, when the peer takes the
    learner's split, first weights and stored nodes."""
    learner = Learner(make_strategy(strategy, **settings), **training)
    roles = np.full(dataset.num_nodes, TRAIN)
    with recording_draws(learner) as draws:
        for arrival in cut_tasks(dataset, Protocol(edges=edges)):
            learner.learn(arrival.x, arrival.edge_index, labels=arrival.train, ids="global")
            roles[arrival.val.nodes.numpy()], roles[arrival.test.nodes.numpy()] = VALIDATION, TEST
    options = {"isolated": edges == "isolated", "draws": draws()._replace(roles=roles)}
    peer = PEERS[strategy](peers_data(dataset), **options, **training, **settings)
    peer.run()
    ours = learner.scores(torch.from_numpy(np.flatnonzero(roles != TRAIN)))
    return ours.cpu(), torch.from_numpy(peer.scores)
