"""What the head of `varmisuse:locate` is told about each choice. None of it draws on data flow."""

from itertools import chain

import numpy as np
from rapidfuzz import fuzz, process

from peft_struct.analysis import SyntaxTree, grammar_of
from peft_struct.analysis.functions import outermost_functions
from peft_struct.analysis.languages import outline_of
from peft_struct.data.choices import Choices

NAME_FEATURES = 5  # all that a head of format version 2 has
_NEIGHBOURS = (-1, -2, 1)  # among the identifiers, counted from the use
_REACHES = (4, 12)  # in tokens
_SIDES = ((1,), (1, 2), (-1,), (-1, -2))  # tokens, counted from a mention
PAIR_FEATURES = NAME_FEATURES + 2 * (1 + len(_NEIGHBOURS) + 2 + len(_REACHES) + len(_SIDES))


def pair_features(choices: Choices) -> np.ndarray:
    """(choices, `PAIR_FEATURES`), use by use. Saved heads depend on the order of the columns.

    They say how alike the two names are, and how well the repair and the name found each fit the place.
    """
    if not choices.uses:
        return np.zeros((0, PAIR_FEATURES), dtype=np.float32)
    numbers = np.arange(len(choices.uses))
    uses = numbers.repeat([len(use.others) for use in choices.uses])
    others = np.fromiter(chain.from_iterable(use.others for use in choices.uses), dtype=int)
    owns = np.array([use.own for use in choices.uses])
    asked = np.concatenate([uses, numbers]), np.concatenate([others, owns])
    fits = np.stack([*_spelling(choices, *asked), *_mentions(choices, *asked)], 1, dtype=np.float32)
    found, is_field = owns[uses], np.array([name.is_field for name in choices.names])
    agreement = choices.agreement[found, others]
    names = agreement > 0, agreement < 0, choices.likeness[found, others], is_field[found], is_field[others]
    return np.hstack([np.stack(names, 1), fits[: len(uses)], fits[len(uses) + uses]], dtype=np.float32)


def _function_name(tree: SyntaxTree) -> str:
    return next((outline_of(tree.language).name(tree, node) for node, _, _ in outermost_functions(tree)), "")


def _spelling(choices: Choices, uses: np.ndarray, names: np.ndarray) -> list[np.ndarray]:
    """How much each name is like that of the function, and like the identifiers around its use."""
    tree = choices.tree
    kinds = grammar_of(tree.language).identifiers
    leaves = [leaf for leaf in tree.leaves if tree.kinds[leaf] in kinds]
    texts = [_function_name(tree), "", *map(tree.text, leaves), ""]
    likeness = process.cdist(
        texts, [name.text for name in choices.names], scorer=fuzz.ratio, processor=str.lower
    )
    places = 2 + np.searchsorted(leaves, [use.leaf for use in choices.uses])[uses]
    rows = (np.clip(places + step, 1, len(texts) - 1) for step in _NEIGHBOURS)
    return [likeness[each, names] / 100 for each in (np.zeros_like(names), *rows)]


def _mentions(choices: Choices, uses: np.ndarray, names: np.ndarray) -> list[np.ndarray]:
    """How near its use each name is mentioned again, and whether beside the same tokens."""
    tree, length = choices.tree, len(choices.tree.leaves)
    owners = np.arange(len(choices.names)).repeat([len(name.leaves) for name in choices.names])
    mentions = np.searchsorted(tree.leaves, [leaf for name in choices.names for leaf in name.leaves])
    places = np.searchsorted(tree.leaves, [use.leaf for use in choices.uses])[uses]
    is_own = np.array([use.own for use in choices.uses])[uses] == names

    # On one line, the places of two names lie more than `length` apart.
    line = np.sort(np.concatenate([owners * 2 * length + mentions, [-np.inf, np.inf]]))
    points = names * 2 * length + places
    gaps = np.stack(
        [points - line[line.searchsorted(points) - 1], line[line.searchsorted(points, "right")] - points]
    )
    gaps[gaps > length] = np.inf
    features = [*(1 / np.log2(1 + gaps)), *(gaps.min(0) <= reach for reach in _REACHES)]

    numbers: dict[str, int] = {}
    tokens = np.array(
        [numbers.setdefault(tree.text(leaf), 1 + len(numbers)) for leaf in tree.leaves] + [0, 0]
    )
    for steps in _SIDES:
        known, wanted = owners, names
        for step in steps:
            known = known * (length + 1) + tokens[mentions + step]
            wanted = wanted * (length + 1) + tokens[places + step]
        known.sort()
        features.append(known.searchsorted(wanted, "right") - known.searchsorted(wanted) > is_own)
    return features
