"""A syntax tree and its analysis as one graph with typed edges."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from peft_struct.analysis import Analysis, SyntaxTree, analyze, grammar_of, parse
from peft_struct.analysis.collector import collector_paused

# Saved adapters depend on this order.
EDGE_KINDS = ("child", "next_leaf", "same_name", "data_flow", "computed_from", "control")


@dataclass
class CodeGraph:
    tree: SyntaxTree
    edges: dict[str, list[tuple[int, int]]] = field(repr=False)
    """For each of `EDGE_KINDS`, its (source, target) pairs of the tree's node numbers."""
    analysis: Analysis = field(repr=False, compare=False)

    @property
    def partial(self) -> bool:
        return self.tree.partial

    @collector_paused()
    def to_dict(self) -> dict[str, Any]:
        """The graph as plain data, ready for `json.dumps`."""
        tree = self.tree
        nodes: list[dict[str, Any]] = [
            {"id": node, "kind": kind, "line": line, "start_byte": start, "end_byte": end}
            for node, (kind, line, start, end) in enumerate(
                zip(tree.kinds, tree.lines, tree.starts, tree.ends, strict=True)
            )
        ]
        for leaf in tree.leaves:
            nodes[leaf]["text"] = tree.text(leaf)
        for leaf, name in self.analysis.types.items():
            nodes[leaf]["type"] = name
        edges = [
            {"source": source, "target": target, "kind": kind}
            for kind, pairs in self.edges.items()
            for source, target in pairs
        ]
        return {"language": tree.language, "partial": tree.partial, "nodes": nodes, "edges": edges}


@collector_paused()
def build_graph(code: str, language: str) -> CodeGraph:
    """The graph of a whole file, a bare function or a few statements. Broken code gives a `partial` one."""
    tree = parse(code, language)
    analysis = analyze(tree)
    edges = {
        "child": list(zip(tree.parents[1:], range(1, len(tree)), strict=True)),
        "next_leaf": list(pairwise(tree.leaves)),
        "same_name": _same_name(tree),
        "data_flow": analysis.data_flow,
        "computed_from": analysis.computed_from,
        "control": analysis.control,
    }
    return CodeGraph(tree, edges, analysis)


def _same_name(tree: SyntaxTree) -> list[tuple[int, int]]:
    identifiers = grammar_of(tree.language).identifiers
    kinds, source, starts, ends = tree.kinds, tree.source, tree.starts, tree.ends
    latest: dict[bytes, int] = {}
    edges = []
    for leaf in tree.leaves:
        if kinds[leaf] in identifiers:
            name = source[starts[leaf] : ends[leaf]]
            if name in latest:
                edges.append((leaf, latest[name]))
            latest[name] = leaf
    return edges
