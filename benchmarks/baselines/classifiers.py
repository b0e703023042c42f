"""The models that people use in place of a graph learner. Each returns every node's probabilities.

`x` is a dense array or a SciPy matrix, `adjacency` a symmetric CSR array without self loops, and
`y` has -1 for the nodes whose label is hidden.
"""

import numpy as np
import scipy.sparse as sp
import torch
from lightgbm import LGBMClassifier
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from baselines.strategies import Joint
from baselines.trainer import TEST, TRAIN, Data

WORDS_FROM = 200  # A table with more columns than this is taken for a bag of words.


def logistic(x, adjacency, y):
    """Logistic regression on a node's features, its neighbours' mean and its degree."""
    x = _prepared(x)
    parts = [x, normalize(adjacency, "l1") @ x, _log_degree(adjacency)]
    table = sp.hstack(parts, "csr") if sp.issparse(x) else np.hstack(parts)
    return _fitted(LogisticRegression(alpha=0.1, max_iter=300), table, y)


def lightgbm(x, adjacency, y, rounds=100):
    """Boosted trees on the same and the mean at two hops. Words become 64 components first."""
    x = _prepared(x)
    if sp.issparse(x):
        x = TruncatedSVD(64, random_state=0).fit_transform(x)
    mean = normalize(adjacency, "l1")
    near = mean @ x
    table = np.hstack([x, near, mean @ near, _log_degree(adjacency)])
    trees = LGBMClassifier(
        n_estimators=rounds, reg_lambda=1, verbose=-1, n_jobs=torch.get_num_threads()
    )
    return _fitted(trees, table, y)


def propagation(x, adjacency, y):
    """Twenty rounds of label spreading. A node that no label reaches gets equal probabilities."""
    looped = adjacency + sp.eye_array(len(y), dtype=np.float32)
    scale = sp.diags_array(looped.sum(1) ** -0.5)
    step = 0.8 * scale @ looped @ scale
    labels = (y[:, None] == np.arange(y.max() + 1)).astype(np.float32)
    spread = labels
    for _ in range(20):
        spread = step @ spread + 0.2 * labels
    return normalize(spread + 1e-6, "l1")


class _OneTask(Joint):
    shown = None  # This is the mask of the training nodes.

    def cut(self):
        super().cut()
        self.roles = np.where(self.shown, TRAIN, TEST)


def joint(x, adjacency, y, epochs=200):
    """The plain-PyTorch GCN of the whole runs, trained once. It scores only the hidden nodes."""
    x = x if x.shape[1] > WORDS_FROM else _prepared(x)
    x = x if sp.issparse(x) else torch.from_numpy(x)
    edge_index, classes = torch.from_numpy(np.stack(adjacency.nonzero())), y.max() + 1
    # The trainer measures its accuracy by class, so hidden nodes get labels that it never learns.
    filled = torch.from_numpy(np.where(y < 0, np.arange(len(y)) % classes, y))
    trainer = _OneTask(Data.of(x, edge_index, filled, [0] * classes), epochs=epochs)
    trainer.shown = y >= 0
    trainer.run()
    probabilities = np.full((len(y), classes), np.nan, np.float32)
    probabilities[y < 0] = torch.from_numpy(trainer.scores).softmax(1).numpy()
    return probabilities


def _prepared(x):
    if x.shape[1] > WORDS_FROM:
        return sp.csr_array(TfidfTransformer().fit_transform(x))
    if x.shape[1] == 0:
        return np.ones((x.shape[0], 1), np.float32)
    return StandardScaler().fit_transform(x.toarray() if sp.issparse(x) else x)


def _log_degree(adjacency):
    return np.log1p(adjacency.sum(1))[:, None]


def _fitted(model, table, y):
    return model.fit(table[y >= 0], y[y >= 0]).predict_proba(table)
