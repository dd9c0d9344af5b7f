"""The code graph in Graphviz's DOT language."""

from peft_struct.graph.code_graph import CodeGraph

_LABEL_CHARS = 40
# Only the tree ranks the nodes, so that it reads from the top down whatever else is drawn.
_STYLES = {
    "child": 'color="#57606a"',
    "next_leaf": 'color="#afb8c1", style=dotted',
    "same_name": 'color="#afb8c1", style=dashed',
    "data_flow": 'color="#0969da", penwidth=2',
    "computed_from": 'color="#bc4c00", penwidth=2, style=dashed',
    "control": 'color="#8250df", penwidth=2, style=dotted',
}


def _quote(*lines: str) -> str:
    shown = (line if len(line) <= _LABEL_CHARS else line[: _LABEL_CHARS - 3] + "..." for line in lines)
    visible = ("".join(char if char.isprintable() else ascii(char)[1:-1] for char in line) for line in shown)
    # Graphviz reads backslash escapes and HTML entities even in a quoted label.
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in visible)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(graph: CodeGraph) -> str:
    """The graph's edges and the nodes that they touch, each labelled with its text or kind and its line."""
    tree = graph.tree
    leaves = set(tree.leaves)
    lines = ["digraph code {", '  node [fontname="monospace", shape=plaintext];']
    if graph.partial:
        lines.append('  label="partial graph: the source has syntax errors";')
    for node in sorted({node for pairs in graph.edges.values() for pair in pairs for node in pair}):
        label = _quote(tree.text(node) if node in leaves else tree.kinds[node], f"line {tree.lines[node]}")
        lines.append(f"  {node} [label={label}{', shape=box' if node in leaves else ''}];")
    for kind, pairs in graph.edges.items():
        ranks = str(kind == "child" or "child" not in graph.edges).lower()
        lines.append(
            f'  edge [style=solid, penwidth=1, class="{kind}", constraint={ranks}, {_STYLES[kind]}];'
        )
        lines += [f"  {source} -> {target};" for source, target in pairs]
    return "\n".join([*lines, "}\n"])
