"""Node features: their sparse form, their store, and the checks of what users give."""

from cgl_ext.features.sparse import SparseRows, offsets_of
from cgl_ext.features.store import Chunk, FeatureStore

__all__ = ["Chunk", "FeatureStore", "SparseRows", "offsets_of"]
