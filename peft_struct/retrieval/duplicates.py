"""Which texts have a near-duplicate among others."""

from collections.abc import Iterable, Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from peft_struct.retrieval.features import Search, feature_matrix, features_of, highest
from peft_struct.retrieval.neighbours import CANDIDATES
from peft_struct.retrieval.words import tokens_of

SHARE = 0.8  # of the tokens: what is left of 1 by the edit distance over the longer text's length


def have_near_duplicates(texts: Iterable[str], known: Sequence[str]) -> Iterator[bool]:
    search = Search(feature_matrix(known, False))
    for text in texts:
        tokens = tokens_of(text)
        yield any(
            Levenshtein.normalized_similarity(tokens, tokens_of(known[number])) >= SHARE
            for number in highest(search.cosines(features_of(text, False)), CANDIDATES)
        )
