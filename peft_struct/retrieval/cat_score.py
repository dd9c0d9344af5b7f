"""The second stage: how far a model's attention agrees with a program's structure (Chen et al., 2022)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from peft_struct.graph import CodeGraph

Matrix = NDArray[np.floating]


def leaf_distances(graph: CodeGraph, leaves: Sequence[int]) -> Matrix:
    """(leaves, leaves): the fewest `child`, `next_leaf` and `same_name` edges between two tokens."""
    pairs = np.array([pair for kind in ("child", "next_leaf", "same_name") for pair in graph.edges[kind]])
    pairs = pairs.astype(np.int32).reshape(-1, 2)
    size = len(graph.tree)
    adjacency = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(size, size))
    return shortest_path(adjacency.tocsr(), directed=False, unweighted=True, indices=leaves)[:, leaves]


def cat_score(attention: Matrix, distance: Matrix) -> float:
    """Intersection over union of the most attended pairs and the closest pairs. Both are (tokens, tokens)."""
    attended = attention > np.percentile(attention, 75)
    close = distance < np.percentile(distance, 25)
    union = (attended | close).sum()
    return float((attended & close).sum() / union) if union else 0.0


def sampling_probabilities(scores: Sequence[float], delta: float) -> list[float]:
    """The paper's Equation 7 with log(1 + score): log(score) is negative and would favour the worst."""
    weights = [math.log1p(score) + delta for score in scores]
    return [weight / sum(weights) for weight in weights]
