"""The code graph, its alignment to subwords, and its drawing. See docs/code-graphs.md."""

from peft_struct.graph.code_graph import EDGE_KINDS, CodeGraph, build_graph

__all__ = ["EDGE_KINDS", "CodeGraph", "build_graph"]
