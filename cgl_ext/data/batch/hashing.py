"""Categories and words as indicator columns that depend on no vocabulary.

Saved models rely on which column a word gets, so a change here needs a new state format.
"""

import re
import unicodedata

import numpy as np
import scipy.sparse as sp

from cgl_ext.data.batch.cells import Cells, distinct, respelled

# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def hashed(name: str, cells: Cells, buckets: int, *, words: bool) -> sp.csr_array:
    """`[rows, buckets]`, not 0 at the hash of each cell or of each of its words, in any case."""
    from sklearn.feature_extraction import FeatureHasher

    codes, texts = distinct(cells)
    plain = (
        unicodedata.normalize("NFKC", text).casefold() for text in respelled(texts).to_pylist()
    )
    tokens = (_WORD.findall(text) if words else [text] for text in plain)
    named = [[f"{name}={token}" for token in some] for some in tokens]
    hasher = FeatureHasher(buckets, input_type="string", alternate_sign=False, dtype=np.float32)
    # The empty row at the end is the one that a gap's code of -1 selects.
    return sp.csr_array(hasher.transform([*named, []]))[codes]
