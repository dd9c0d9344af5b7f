"""The first stage: rank snippets by how well they cover the corpus's usual token types."""

from collections import Counter
from collections.abc import Sequence

from rank_bm25 import BM25Plus

QUERY_TYPES = 14  # as many as the paper lists for each data set


def bm25_scores(documents: Sequence[Sequence[str]]) -> list[float]:
    """Score each document of token types against the types that occur in most documents."""
    frequency = Counter(kind for document in documents for kind in dict.fromkeys(document))
    query = [kind for kind, _ in frequency.most_common(QUERY_TYPES)]
    # BM25Okapi weighs a term below zero once most documents have it, which would invert this ranking.
    return [float(score) for score in BM25Plus(documents).get_scores(query)]
