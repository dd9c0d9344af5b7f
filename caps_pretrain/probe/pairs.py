"""Pairs of tokens that a control construct relates, and unrelated pairs to compare them with."""

import random
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from caps_pretrain.targets.program import Program

RELATIONS = ("for", "if-else", "try-except")
# By syntactic unit.
_CONSTRUCTS = {"for": "for", "if": "if-else", "try": "try-except", "begin": "try-except"}
_OPENERS = {"for": ("for", "foreach"), "if-else": ("if",), "try-except": ("try", "begin")}
_PARTNERS = {"if-else": ("else",), "try-except": ("except", "catch", "rescue")}


def related_pairs(program: Program) -> Iterator[tuple[str, int, int]]:
    """Each relation with its leaves: `for` and its first statement, `if` and `else`, `try` and `except`."""
    tree = program.tree

    def first_leaf(node: int) -> int:
        return tree.leaves[bisect_left(tree.leaves, node)]

    for node in range(len(tree)):
        relation = _CONSTRUCTS.get(program.unit(node))
        if relation is None or not tree.named[node] or tree.kinds[node].endswith(("_clause", "_modifier")):
            continue
        heads = [first_leaf(child) for child in tree.children(node) if tree.fields[child] != "consequence"]
        opener = next((leaf for leaf in heads if tree.kinds[leaf] in _OPENERS[relation]), None)
        if relation == "for":
            body = tree.child(node, "body")
            inside = range(body, len(tree)) if body is not None else ()
            statement = next((inner for inner in inside if program.owners[inner] == inner), None)
            held = statement is not None and tree.starts[statement] < tree.ends[node]
            partner = first_leaf(statement) if statement is not None and held else None
        else:
            partner = next((leaf for leaf in heads if tree.kinds[leaf] in _PARTNERS[relation]), None)
        if opener is not None and partner is not None:
            yield relation, opener, partner


def unrelated_pair(
    program: Program, positions: Mapping[int, int], distance: int, chance: random.Random
) -> tuple[int, int] | None:
    """Two leaves `distance` subwords apart, in statements that neither depend on nor hold one another.

    `positions` gives the index of each leaf's first subword.
    """
    tree, analysis, owners = program.tree, program.analysis, program.owners
    linked = {
        frozenset((owners[one], owners[other])) for one, other in (*analysis.control, *analysis.data_flow)
    }
    leaf_at = {position: leaf for leaf, position in positions.items()}
    pairs = []
    for position, first in leaf_at.items():
        second = leaf_at.get(position + distance)
        if second is None:
            continue
        one, other = sorted((owners[first], owners[second]))
        if (
            one >= 0
            and tree.ends[one] <= tree.starts[other]
            and frozenset((one, other)) not in linked
            and (first not in program.variables or tree.text(first) != tree.text(second))
        ):
            pairs.append((first, second))
    return chance.choice(pairs) if pairs else None
