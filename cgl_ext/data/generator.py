"""A seeded contextual stochastic block model with uneven degrees (SSRM, section 4.1)."""

import numpy as np

from cgl_ext._errors import require
from cgl_ext._memory import check_fits
from cgl_ext.data.dataset import Dataset
from cgl_ext.data.limits import check_shape

_PERIODS = 10
_TICKETS_A_NODE = 16
_MAX_ROUNDS = 12


def generate(
    nodes: int = 2400,
    classes: int = 8,
    features: int = 32,
    degree: float = 8.0,
    skew: float = 0.8,
    homophily: float = 0.7,
    signal: float = 1.5,
    seed: int = 0,
) -> Dataset:
    """Generate an undirected graph whose classes show in both its edges and its features.

    Args:
        nodes: How many nodes. Each also gets a random time from 0 to 9.
        classes: How many classes, of equal size.
        features: The width of the features.
        degree: The mean number of neighbours. Each edge is listed once.
        skew: The standard deviation of the logarithm of a node's expected degree; 0 is even.
        homophily: The share of edges within a class. A class takes at most half of its pairs,
            and the edges left over go between classes.
        signal: How far each class's mean is from the origin, in standard deviations of the noise.
        seed: The same seed gives the same graph.
    """
    require(1 <= classes <= nodes, f"classes must be from 1 to nodes ({nodes}), not {classes}")
    require(features >= 1, f"features must be at least 1, not {features}")
    require(0 <= degree <= nodes / 2, f"degree must be from 0 to half of nodes, not {degree}")
    require(0 <= skew <= 4, f"skew must be from 0 to 4, not {skew}")
    require(0 <= homophily <= 1, f"homophily must be from 0 to 1, not {homophily}")
    require(signal >= 0, f"signal must be at least 0, not {signal}")
    check_shape(nodes, features)
    check_fits(nodes * (4 * features + 12 * degree + 8 * _TICKETS_A_NODE), "the generated graph")

    rng = np.random.default_rng(seed)
    # Edges are drawn with the nodes sorted by class; `ids` then shuffles them.
    starts = np.arange(classes + 1) * nodes // classes
    ids = rng.permutation(nodes).astype(np.int32)
    y = np.empty(nodes, np.int64)
    y[ids] = np.repeat(np.arange(classes), np.diff(starts))
    weights = rng.lognormal(0.0, skew, nodes)
    blocks = _edge_blocks(starts, weights, nodes * degree / 2, homophily, rng)
    edges = np.empty((2, sum(block.shape[1] for block in blocks)), np.int64)
    end = edges.shape[1]
    while blocks:
        block = blocks.pop()
        edges[:, end - block.shape[1] : end] = ids[block]
        end -= block.shape[1]
    x = class_features(y, features, signal, rng)
    return Dataset.of("generated", x, edges, y, time=rng.integers(_PERIODS, size=nodes))


def class_features(
    y: np.ndarray, width: int, signal: float, rng: np.random.Generator
) -> np.ndarray:
    """Standard normal noise around one random mean of length `signal` for each class."""
    means = rng.standard_normal((y.max() + 1, width), np.float32)
    means *= signal / np.linalg.norm(means, axis=1, keepdims=True)
    x = rng.standard_normal((len(y), width), np.float32)
    for start in range(0, len(y), 4096):
        x[start : start + 4096] += means[y[start : start + 4096]]
    return x


def _edge_blocks(
    starts: np.ndarray,
    weights: np.ndarray,
    edges: float,
    homophily: float,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """The edges within each class, then those from each class to all later ones."""
    # A node holds tickets in proportion to its weight, so a weighted draw is one look-up.
    counts = np.ceil(weights * (_TICKETS_A_NODE / weights.mean())).astype(np.int64)
    tickets = np.repeat(np.arange(len(weights), dtype=np.int32), counts)
    bounds = np.concatenate([[0], counts.cumsum()])[starts]
    mass, sizes = np.diff(bounds) / len(tickets), np.diff(starts)
    own = np.split(tickets, bounds[1:-1])

    shares = mass * (homophily if len(own) > 1 else 1.0)
    wanted = np.minimum(_whole(edges * shares), sizes * (sizes - 1) // 4)
    blocks = [_distinct_pairs(ends, ends, n, rng) for ends, n in zip(own, wanted, strict=True)]
    if len(own) > 1:
        shares = (mass * (1 - mass.cumsum()))[:-1]
        left = max(edges - sum(block.shape[1] for block in blocks), 0) if homophily < 1 else 0
        for label, count in enumerate(_whole(left * shares / shares.sum())):
            blocks.append(_distinct_pairs(own[label], tickets[bounds[label + 1] :], count, rng))
    return blocks


def _whole(amounts: np.ndarray) -> np.ndarray:
    """Round so that the total is kept."""
    return np.diff(np.round(amounts.cumsum()), prepend=0).astype(np.int64)


def _distinct_pairs(
    first: np.ndarray, second: np.ndarray, wanted: int, rng: np.random.Generator
) -> np.ndarray:
    """About `wanted` different unordered pairs, one ticket from each side, as int32 `[2, n]`."""
    keys = np.empty(0, np.int64)
    fresh = 1.0  # This is the share of the last round's draws that were new.
    for _ in range(_MAX_ROUNDS):
        held = len(keys)
        if wanted - held <= wanted // 1000:
            break
        draws = min(int((wanted - held) / fresh), 2 * wanted)
        u, v = (side[rng.integers(len(side), size=draws)] for side in (first, second))
        drawn = np.minimum(u, v).astype(np.int64) << 32 | np.maximum(u, v)
        keys = np.concatenate([keys, drawn[u != v]])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]
        fresh = (len(keys) - held + 1) / (draws + 1)
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], dtype=np.int32)
