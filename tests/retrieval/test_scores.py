"""BM25, the attention/distance score and the sampling weights, on cases small enough to work out."""

import math

import numpy as np
import pytest

from peft_struct import build_graph
from peft_struct.retrieval.bm25 import bm25_scores
from peft_struct.retrieval.cat_score import cat_score, leaf_distances, sampling_probabilities


def test_the_snippet_with_most_of_the_usual_types_ranks_first():
    # Each type is in most documents, where BM25Okapi's weights turn negative.
    documents = [["a", "a", "a"], ["a", "b", "b"], ["a", "b", "c"], ["a", "c", "c"], ["b", "c", "c"]]
    scores = bm25_scores(documents)
    assert max(range(5), key=scores.__getitem__) == 2
    assert min(range(5), key=scores.__getitem__) == 0


def test_distances_follow_the_tree_neighbouring_tokens_and_namesakes():
    # (assignment a = (binary_operator b + a)): the second `a` is one same_name edge from the first.
    graph = build_graph("a = b + a", "python")
    assert leaf_distances(graph, graph.tree.leaves).tolist() == [
        [0, 1, 2, 2, 1],
        [1, 0, 1, 2, 2],
        [2, 1, 0, 1, 2],
        [2, 2, 1, 0, 1],
        [1, 2, 2, 1, 0],
    ]


def test_the_score_worked_out():
    # Sixteen distances: four 0s, then 1s. The 25th percentile is 0.75, so the diagonal is close.
    distance = np.array([[0, 1, 2, 3], [1, 0, 1, 2], [2, 1, 0, 1], [3, 2, 1, 0]])
    # The 75th percentile lies between 0.3 and 0.5, so (0,0), (1,1), (2,2) and (3,0) are attended.
    attention = np.array(
        [[0.7, 0.1, 0.1, 0.1], [0.2, 0.6, 0.1, 0.1], [0.1, 0.3, 0.5, 0.1], [0.5, 0.1, 0.1, 0.3]]
    )
    # Three pairs are both, and five are either.
    assert cat_score(attention, distance) == pytest.approx(3 / 5)
    assert cat_score(np.ones((1, 1)), np.zeros((1, 1))) == 0


def test_a_higher_score_is_likelier_and_zero_keeps_a_chance():
    assert sampling_probabilities([0, math.e - 1], delta=0.5) == pytest.approx([0.25, 0.75])
