"""The source with its flow edges, as one HTML page that needs no network."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from peft_struct.analysis import SyntaxTree
from peft_struct.graph.code_graph import CodeGraph
from peft_struct.graph.sections import Section, sections

_Span = tuple[int, int, dict[str, Any]]  # a token's first and last byte, and its element's attributes
_FLOW_KINDS = {"data_flow": "Data flow", "computed_from": "Computed from", "control": "Control"}


def _first_leaf(tree: SyntaxTree, node: int) -> int:
    while children := tree.children(node):
        node = children[0]
    return node


def _keyword(tree: SyntaxTree, construct: int) -> int:
    """The token that stands for a governing construct: its `if` or `&&`, wherever in it that comes."""
    tokens = (child for child in tree.children(construct) if not tree.named[child])
    return _first_leaf(tree, next(tokens, construct))


def _styled_spans(tree: SyntaxTree, tokens: dict[int, dict[str, Any]]) -> list[_Span]:
    spans = [(start, end, {"class": "comment"}) for start, end in tree.comments]
    for leaf in tree.leaves:
        if leaf in tokens:
            spans.append((tree.starts[leaf], tree.ends[leaf], tokens[leaf]))
        elif not tree.named[leaf] and tree.kinds[leaf].isalpha():
            spans.append((tree.starts[leaf], tree.ends[leaf], {"class": "keyword"}))
    return sorted(spans, key=lambda span: span[0])


def _pieces(source: bytes, section: Section, spans: list[_Span]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A section's text in order, each piece with the attributes of its element, if it has one."""
    position = section.start
    first, last = (
        bisect_left(spans, edge, key=lambda span: span[0]) for edge in (section.start, section.end)
    )
    for start, end, attributes in spans[first:last]:
        if start >= position:
            # A comment may end between the two bytes of a CRLF, which would then show as two line breaks.
            end -= source[end - 1 : end] == b"\r"
            yield source[position:start].decode(errors="replace"), {}
            yield source[start:end].decode(errors="replace"), attributes
            position = end
    yield source[position : section.end].decode(errors="replace"), {}


def _listings(tree: SyntaxTree, tokens: dict[int, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """What the template needs of each section."""
    spans, line = _styled_spans(tree, tokens), 1
    for number, section in enumerate(sections(tree)):
        text = tree.source[section.start : section.end]
        lines = range(line, line + len(text.splitlines()))
        line = lines.stop if text.endswith((b"\n", b"\r")) else lines[-1]
        yield {
            "id": f"s{number}",
            "name": section.name,
            "owner": section.owner,
            "lines": lines,
            "is_blank": not text.strip(),
            "pieces": _pieces(tree.source, section, spans),
        }


def to_html(graph: CodeGraph, title: str = "Code graph") -> str:
    """A page that shows one function at a time, and draws a variable's edges when it is pointed at or chosen.

    Args:
        graph: Its `data_flow`, `computed_from` and `control` edges are drawn, if it has them.
        title: The page's heading.

    Returns:
        The whole page, with its script and styles.
    """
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
    listings = list(_listings(tree, tokens))
    functions = (listing for listing in listings if listing["name"] is not None)
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("graph.html.jinja").render(
        title=title,
        tree=tree,
        listings=listings,
        groups=[(owner, list(group)) for owner, group in groupby(functions, lambda each: each["owner"])],
        edges=edges,
        names=_FLOW_KINDS,
    )
