"""Whether each node trains, validates or tests."""

import numpy as np

from cgl_ext._errors import require
from cgl_ext.data.dataset import Dataset

TRAIN, VAL, TEST, UNUSED = range(4)
LEAST_TO_SPLIT = 3


def given_roles(dataset: Dataset, seed: int) -> np.ndarray:
    """The data set's own split. Of several, seed k takes the k-th, starting over after the last."""
    require(
        dataset.split is not None,
        f"{dataset.name} has no split of its own, which split=given needs; give it masks or a "
        "split column, or set split=random",
    )
    masks = [mask[seed % len(mask)].numpy() for mask in dataset.split or ()]
    return np.select(masks, [TRAIN, VAL, TEST], UNUSED).astype(np.int8)


def random_roles(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A 60/20/20 split of each group. One that is too small to split only trains."""
    order = rng.permutation(len(groups))
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes = np.diff(firsts, append=len(groups))
    rounded_fifth = np.repeat((sizes + 2) // 5, sizes)
    place = np.arange(len(groups)) - np.repeat(firsts, sizes)
    role = np.empty(len(groups), np.int8)
    role[order] = np.select([place < rounded_fifth, place < 2 * rounded_fifth], [TEST, VAL], TRAIN)
    return role
