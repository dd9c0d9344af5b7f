"""CodeBLEU's data-flow part: the share of the reference's flows that the prediction has too."""

from collections import Counter, defaultdict

from peft_struct.analysis import SyntaxTree, analyze, grammar_of

Flow = tuple[int, str, tuple[int, ...]]


def data_flow_match(prediction: SyntaxTree, reference: SyntaxTree) -> tuple[int, int]:
    """Count the reference's flows that the prediction has, each used once, and all of them."""
    expected = _flows(reference)
    return (_flows(prediction) & expected).total(), expected.total()


def _flows(tree: SyntaxTree) -> Counter[Flow]:
    """One (name, relation, source names) for each leaf that a value flows from or to.

    Names are numbered in order of appearance, so that renaming changes nothing.
    """
    analysis = analyze(tree)
    operands = defaultdict(list)
    for read, defined in analysis.computed_from:
        operands[defined].append(read)
    uses = {use for _, use in analysis.data_flow}
    linked = {leaf for edge in (*analysis.data_flow, *analysis.computed_from) for leaf in edge}
    leaves = sorted(linked | _repeated_names(tree))
    numbers: dict[str, int] = {}
    name = {leaf: numbers.setdefault(tree.text(leaf), len(numbers)) for leaf in leaves}
    flows: Counter[Flow] = Counter()
    for leaf in leaves:
        sources = tuple(sorted({name[read] for read in operands[leaf]}))
        relation = "computed_from" if sources else "comes_from" if leaf in uses else "origin"
        flows[name[leaf], relation, sources] += 1
    return flows


def _repeated_names(tree: SyntaxTree) -> set[int]:
    """Fields and methods have no definition in a bare function, yet published scores count their repeats."""
    kinds = grammar_of(tree.language).identifiers - {"type_identifier"}
    names = {leaf: tree.text(leaf) for leaf in tree.leaves if tree.kinds[leaf] in kinds}
    counts = Counter(names.values())
    return {leaf for leaf, name in names.items() if counts[name] > 1}
