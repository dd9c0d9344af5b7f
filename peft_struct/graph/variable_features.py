"""What a graph network is slow to work out about each mention of a variable, as words it can look up."""

from collections.abc import Iterator

from peft_struct.graph.code_graph import CodeGraph

# Saved adapters depend on this order, and on each feature's words.
FEATURES = ("reads", "definitions", "parent", "grandparent", "meets_previous", "meets_next")
_READS, _DEFINITIONS, _PARENT, _GRANDPARENT, _MEETS_PREVIOUS, _MEETS_NEXT = range(len(FEATURES))
_MOST_READS, _MOST_DEFINITIONS = 7, 3


def variable_features(graph: CodeGraph) -> Iterator[tuple[int, int, str]]:
    """Each is a leaf, a place in `FEATURES`, and a count or a kind of node.

    Two mentions *meet* at the smallest construct that holds both, as the two `a` of `f(a, a)` do at a list
    of arguments. Message passing cannot see that, since it cannot tell that two paths lead to one node.
    """
    kinds, parents, variables = graph.tree.kinds, graph.tree.parents, graph.analysis.variables
    latest: dict[int, int] = {}
    for leaf, number in graph.analysis.bindings.items():
        parent = parents[leaf]
        yield leaf, _READS, str(min(len(variables[number].uses), _MOST_READS))
        yield leaf, _DEFINITIONS, str(min(len(variables[number].definitions), _MOST_DEFINITIONS))
        yield leaf, _PARENT, kinds[parent]
        yield leaf, _GRANDPARENT, kinds[max(parents[parent], 0)]
        if number in latest:
            while parent > latest[number]:  # nodes are numbered in preorder
                parent = parents[parent]
            yield leaf, _MEETS_PREVIOUS, kinds[parent]
            yield latest[number], _MEETS_NEXT, kinds[parent]
        latest[number] = leaf
