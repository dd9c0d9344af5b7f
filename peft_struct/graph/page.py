"""The source with its flow edges, as one HTML page that needs no network."""

from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from peft_struct.analysis import SyntaxTree
from peft_struct.graph.code_graph import CodeGraph

_FLOW_KINDS = {"data_flow": "Data flow", "computed_from": "Computed from", "control": "Control"}


def _first_leaf(tree: SyntaxTree, node: int) -> int:
    while children := tree.children(node):
        node = children[0]
    return node


def _keyword(tree: SyntaxTree, construct: int) -> int:
    """The token that stands for a governing construct: its `if` or `&&`, wherever in it that comes."""
    tokens = (child for child in tree.children(construct) if not tree.named[child])
    return _first_leaf(tree, next(tokens, construct))


def _styled_spans(
    tree: SyntaxTree, tokens: dict[int, dict[str, Any]]
) -> list[tuple[int, int, dict[str, Any]]]:
    spans = [(start, end, {"class": "comment"}) for start, end in tree.comments]
    for leaf in tree.leaves:
        if leaf in tokens:
            spans.append((tree.starts[leaf], tree.ends[leaf], tokens[leaf]))
        elif not tree.named[leaf] and tree.kinds[leaf].isalpha():
            spans.append((tree.starts[leaf], tree.ends[leaf], {"class": "keyword"}))
    return sorted(spans, key=lambda span: span[0])


def _pieces(tree: SyntaxTree, tokens: dict[int, dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The whole source in order, each piece with the attributes of its element, if it has one."""
    position = 0
    for start, end, attributes in _styled_spans(tree, tokens):
        if start >= position:
            # A comment may end between the two bytes of a CRLF, which would then show as two line breaks.
            end -= tree.source[end - 1 : end] == b"\r"
            yield tree.source[position:start].decode(errors="replace"), {}
            yield tree.source[start:end].decode(errors="replace"), attributes
            position = end
    yield tree.source[position:].decode(errors="replace"), {}


def to_html(graph: CodeGraph, title: str = "Code graph") -> str:
    """A page on which pointing at a variable, or focusing it, shows its definitions and uses."""
    tree, analysis = graph.tree, graph.analysis
    edges = {kind: graph.edges[kind] for kind in _FLOW_KINDS if kind in graph.edges}
    if "control" in edges:
        edges["control"] = [
            (_keyword(tree, source), _first_leaf(tree, target)) for source, target in edges["control"]
        ]
    definitions = {leaf for variable in analysis.variables for leaf in variable.definitions}
    sources = {source for pairs in edges.values() for source, _ in pairs}
    targets = {target for pairs in edges.values() for _, target in pairs}
    tokens = {
        leaf: {
            "id": f"n{leaf}",
            "class": "variable" if leaf in analysis.bindings else None if tree.named[leaf] else "keyword",
            "tabindex": 0 if leaf in analysis.bindings or leaf in sources else None,
            "data-line": tree.lines[leaf],
            "data-variable": analysis.bindings.get(leaf),
            "data-defines": "" if leaf in definitions else None,
            "data-type": analysis.types.get(leaf),
        }
        for leaf in {*analysis.bindings, *sources, *targets}
    }
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("graph.html.jinja").render(
        title=title,
        tree=tree,
        line_count=len(tree.source.splitlines()),
        pieces=_pieces(tree, tokens),
        edges=edges,
        names=_FLOW_KINDS,
    )
