"""Control dependence from post-dominators (Ferrante, Ottenstein and Warren, 1987)."""

from collections import defaultdict

from peft_struct.analysis.control_flow import Function
from peft_struct.analysis.limits import check_edges


def control_dependence(function: Function) -> list[tuple[int, int]]:
    """Each (construct, statement) such that the construct decides whether the statement runs."""
    blocks = function.blocks
    decisions = [block for block in blocks if len(block.branches) > 1]
    if not decisions:
        return []
    end = function.exit.index
    above = post_dominators([[target.index for target in block.branches] for block in blocks], end)

    governors: defaultdict[int, dict[int, None]] = defaultdict(dict)
    walked: dict[int, tuple[int, int]] = {}
    steps = 0
    for decision in decisions:
        check_edges(steps)
        assert decision.construct is not None
        walk = construct, join = decision.construct, above[decision.index]
        for target in decision.branches:
            block = target.index
            # Cases that fall through share the rest of their walk, which is made once.
            while block != join and walked.get(block) != walk:
                steps += 1
                walked[block] = walk
                governors[block][construct] = None
                block = above[block]

    # A `finally` runs whenever its `try` was entered, whatever was decided in between.
    for cleanup in function.finished_cleanups:
        block = cleanup.first
        while cleanup.first <= block <= cleanup.last:
            inner = {construct: None for construct in governors[block] if construct > cleanup.node}
            governors[block] = inner | governors[cleanup.before.index]
            block = above[block]

    check_edges(sum(len(governors.get(block.index, ())) for _, block in function.statements))
    return [
        (construct, statement)
        for statement, block in function.statements
        for construct in governors.get(block.index, ())
        if construct != statement
    ]


def post_dominators(successors: list[list[int]], end: int) -> list[int]:
    """Each block's immediate post-dominator, by the Semi-NCA algorithm on the reversed graph.

    Where no path leads from a block to `end`, as in an endless loop, one is assumed.
    """
    size = len(successors)
    predecessors: list[list[int]] = [[] for _ in range(size)]
    for block, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(block)

    # From here on a block goes by its number in a depth-first search from the end.
    number = [-1] * size
    order: list[int] = []
    parents: list[int] = []
    assumed = set()
    for root in [end, *(block for block in range(size) if not successors[block]), *range(size - 1, -1, -1)]:
        if number[root] >= 0:
            continue
        assumed.add(len(order))
        pending = [(root, 0)]
        while pending:
            block, parent = pending.pop()
            if number[block] < 0:
                number[block] = own = len(order)
                order.append(block)
                parents.append(parent)
                for predecessor in predecessors[block]:
                    pending.append((predecessor, own))

    semi, lowest, ancestors = list(range(size)), list(range(size)), parents.copy()
    for own in range(size - 1, 0, -1):
        best = 0 if own in assumed else parents[own]
        for successor in successors[order[own]]:
            other = number[successor]
            if other > own:
                path = []
                while ancestors[other] > own:
                    path.append(other)
                    other = ancestors[other]
                for below in reversed(path):
                    lowest[below] = min(lowest[below], lowest[other])
                    ancestors[below] = ancestors[other]
                    other = below
                other = lowest[other]
            best = min(best, other)
        semi[own] = lowest[own] = best

    for own in range(1, size):
        dominator = parents[own]
        while dominator > semi[own]:
            dominator = parents[dominator]
        parents[own] = dominator
    return [order[parents[own]] for own in number]
