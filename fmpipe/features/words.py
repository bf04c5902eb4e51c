"""A linear model over the hashed terms of a text. It holds no text, only the hashes and their weights."""

import base64
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MOST_CHARACTERS = 2_000
_HASHES, _TEXTS_AT_ONCE = 2**21, 10_000

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""

_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
"""Accents and vowel signs, which belong to a word although `\\w` does not match them."""

_TOKEN = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S"
"""A word, or any other single character: a sign, an emoji, or one of a script without spaces."""


def term_counts(texts: Sequence[str]) -> "csr_matrix":
    """Return how often each text has each hashed term: first words and word pairs, then runs of 3 to 5 characters."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import HashingVectorizer

    plain = [unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold() for text in texts]
    common = {"n_features": _HASHES, "norm": None, "alternate_sign": False, "lowercase": False}
    words = HashingVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), **common)
    runs = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), **common)
    return hstack([words.transform(plain), runs.transform(plain)], format="csr")


def tf_idf(counts: "csr_matrix", terms: np.ndarray, idf: np.ndarray) -> "csr_matrix":
    """Return a vector over the ascending `terms` for each text. Its words and its runs have the same length."""
    from scipy.sparse import diags, hstack
    from sklearn.preprocessing import normalize

    known = counts[:, terms]
    known.data = 1 + np.log(known.data)
    weighted, words = (known @ diags(idf)).tocsr(), np.searchsorted(terms, _HASHES)
    parts = [normalize(part) for part in (weighted[:, :words], weighted[:, words:]) if part.shape[1]]
    return hstack(parts, format="csr") / np.sqrt(len(parts))


class Words(BaseModel):
    """The arrays are stored in base 64, since they have up to 100,000 rows."""

    model_config = ConfigDict(frozen=True)

    terms: str
    numbers: str
    """For each term: its inverse document frequency, then its weight for each output."""
    intercepts: tuple[float, ...]
    classes: tuple[str, ...] = ()
    """The class of each output, if there are several."""

    @classmethod
    def of(cls, terms: np.ndarray, idf: np.ndarray, weights: np.ndarray, classes: Sequence[str]) -> Self:
        """The last of the rows of `weights` (len(terms) + 1, outputs) holds the intercepts."""
        arrays = terms.astype("<i4"), np.column_stack([idf, weights[:-1]]).astype("<f2")
        packed, numbers = (base64.b64encode(each.tobytes()).decode() for each in arrays)
        return cls(terms=packed, numbers=numbers, intercepts=tuple(weights[-1].round(4)), classes=tuple(classes))

    def scores(self, texts: pa.ChunkedArray) -> np.ndarray:
        """Return the outputs (len(texts), outputs), with NaN for a null."""
        terms = np.frombuffer(base64.b64decode(self.terms), "<i4")
        numbers = np.frombuffer(base64.b64decode(self.numbers), "<f2").reshape(len(terms), -1).astype(np.float64)
        distinct = pc.unique(texts).drop_null()
        found = np.full((len(distinct) + 1, len(self.intercepts)), np.nan)
        for first in range(0, len(distinct), _TEXTS_AT_ONCE):
            part = distinct.slice(first, _TEXTS_AT_ONCE).to_pylist()
            found[first : first + len(part)] = tf_idf(term_counts(part), terms, numbers[:, 0]) @ numbers[:, 1:]
        return found[pc.index_in(texts, distinct).fill_null(-1).to_numpy()] + self.intercepts
