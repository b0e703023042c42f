"""What a batch's reader must know of the batches before it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Known:
    """The nodes and feature columns so far.

    Attributes:
        num_nodes: How many nodes there are; a batch's nodes take the next positions.
        locate: Maps an object array of ids to int64 positions, -1 for an unknown id. It is asked
            only about a batch's own ids.
        feature_names: The feature columns in order, or None before the first node.
    """

    num_nodes: int
    locate: Callable[[np.ndarray], np.ndarray]
    feature_names: tuple[str, ...] | None

    @classmethod
    def of(cls, ids: Iterable[str] = (), feature_names: Iterable[str] | None = None) -> Known:
        """Build one from all ids so far, in order of arrival."""
        index = text_index(ids if isinstance(ids, np.ndarray) else list(ids))
        names = None if feature_names is None else tuple(feature_names)
        return cls(len(index), lambda asked: index.get_indexer(text_index(asked)), names)

    def followed_by(self, ids: np.ndarray) -> Known:
        """What is known once the nodes `ids` have come too."""
        new = Known.of(ids)

        def locate(asked: np.ndarray) -> np.ndarray:
            positions = new.locate(asked)
            old = positions < 0
            positions += self.num_nodes
            positions[old] = self.locate(asked[old])
            return positions

        return Known(self.num_nodes + len(ids), locate, self.feature_names)


def text_index(texts: np.ndarray | list[str]) -> pd.Index:
    """A hash index over Python strings, without the copy that pandas' own string type makes."""
    return pd.Index(texts, dtype=object, copy=False)
