"""C# that its grammar passes over: it reads all from an `#else` or `#elif` to its `#endif` as one token."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Fix, Patch, insert, token_at

_ALTERNATIVE = re.compile(rb"#[ \t]*(else|elif)\b")


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    """Read it as another `#if`, where it stands between whole statements or members."""
    for match in _ALTERNATIVE.finditer(text):
        token = token_at(root, match.start(1))
        if token.type == "preproc_else" and token.parent and _holds_whole_parts(token.parent):
            condition = [insert(match.end(), b" A")] if match[1] == b"else" else []
            yield [Patch(*match.span(1), b"if", "preproc_" + match[1].decode()), *condition]


def _holds_whole_parts(node: Node) -> bool:
    if node.type == "compilation_unit":
        return all(child.type != "global_statement" for child in node.children)
    return node.type in ("block", "declaration_list")
