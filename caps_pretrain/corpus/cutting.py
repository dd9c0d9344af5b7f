"""Shortening a function so that it is still a function."""

from bisect import bisect_left
from collections.abc import Callable

from caps_pretrain.targets.kinds import unit_of
from peft_struct.analysis import SyntaxTree, grammar_of, parse


def cut_to_fit(tree: SyntaxTree, fits: Callable[[str], bool]) -> SyntaxTree | None:
    """The function with as many of its first statements as `fits` allows, or None if one is too many."""
    ends = _statement_ends(tree)

    def shortened(end: int) -> str:
        tail = b"" if grammar_of(tree.language).is_indented else tree.source[ends[-1] :]
        return (tree.source[:end] + tail).decode()

    count = bisect_left(ends[:-1], True, key=lambda end: not fits(shortened(end)))
    if not count:
        return None
    cut = parse(shortened(ends[count - 1]), tree.language)
    return None if cut.partial else cut


def _statement_ends(tree: SyntaxTree) -> list[int]:
    """Where each statement of the function's own body ends. A parameter's default may have a body too."""
    bodies = (node for node, field in enumerate(tree.fields) if field == "body")
    body = max(bodies, key=tree.ends.__getitem__, default=None)
    if body is None or unit_of(tree.kinds[body], tree.language) != "block":
        return []
    statements = [child for child in tree.children(body) if tree.named[child]]
    if [tree.kinds[statement] for statement in statements] == ["statement_list"]:
        statements = [child for child in tree.children(statements[0]) if tree.named[child]]
    return [tree.ends[statement] for statement in statements]
