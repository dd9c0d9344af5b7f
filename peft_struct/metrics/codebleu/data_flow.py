"""CodeBLEU's data-flow part: the share of the reference's flows that the prediction has too."""

from collections import Counter, defaultdict

from peft_struct import analysis
from peft_struct.analysis import SyntaxTree

Flow = tuple[int, str, tuple[int, ...]]


def data_flow_match(prediction: SyntaxTree, reference: SyntaxTree) -> tuple[int, int]:
    """Count the reference's flows that the prediction has, each used once, and all of them."""
    expected = _flows(reference)
    return (_flows(prediction) & expected).total(), expected.total()


def _flows(tree: SyntaxTree) -> Counter[Flow]:
    """One (variable, relation, source variables) for each occurrence of a variable at an end of an edge.

    Variables are numbered in order of appearance, so that renaming them changes nothing.
    """
    found = analysis.analyze(tree)
    operands = defaultdict(list)
    for read, defined in found.computed_from:
        operands[defined].append(read)
    uses = {use for _, use in found.data_flow}
    leaves = sorted({leaf for edge in (*found.data_flow, *found.computed_from) for leaf in edge})
    numbers: dict[str, int] = {}
    variable = {leaf: numbers.setdefault(tree.text(leaf), len(numbers)) for leaf in leaves}
    flows: Counter[Flow] = Counter()
    for leaf in leaves:
        sources = tuple(sorted({variable[read] for read in operands[leaf]}))
        relation = "computed_from" if sources else "comes_from" if leaf in uses else "origin"
        flows[variable[leaf], relation, sources] += 1
    return flows
