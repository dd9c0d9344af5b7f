"""Where a tree's functions are, and what they belong to."""

from bisect import bisect_right
from collections.abc import Container, Iterator

from peft_struct.analysis.languages import outline_of
from peft_struct.analysis.syntax import SyntaxTree


def outermost_functions(tree: SyntaxTree, others: Container[int] = ()) -> Iterator[tuple[int, int, int]]:
    """Each named function that has a body: the node that holds it with its name, its body, and its end byte.

    One nested in another is part of it. The nodes in `others` count as functions too.
    """
    outline = outline_of(tree.language)
    covered = 0
    for node in range(len(tree)):
        if tree.starts[node] < covered or not tree.named[node]:
            continue
        is_whole = node in others or tree.kinds[node] in outline.functions
        whole = node if is_whole else outline.definition(tree, node)
        body = node if node in others else None if whole is None else tree.child(node, "body")
        if whole is not None and body is not None:
            covered = tree.ends[node]
            yield whole, body, covered


def unnamed_functions(tree: SyntaxTree) -> set[int]:
    """Those that neither are a named function nor hold one, as the wrapper of a whole module does."""
    if not (kinds := outline_of(tree.language).unnamed):
        return set()
    ends = [end for *_, end in outermost_functions(tree)]
    return {
        node
        for node, kind in enumerate(tree.kinds)
        if kind in kinds and bisect_right(ends, tree.starts[node]) == bisect_right(ends, tree.ends[node])
    }


def owners(tree: SyntaxTree, node: int) -> list[str]:
    """The names of what a function belongs to, from the inside out: a receiver, classes, modules."""
    outline = outline_of(tree.language)
    names = [tree.spelling(tree.child(node, role)) for role in outline.receivers]
    while (node := tree.parents[node]) > 0:
        names += [tree.spelling(tree.child(node, role)) for role in outline.owners]
    return list(filter(None, names))
