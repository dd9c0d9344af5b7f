"""JavaScript."""

import re

import tree_sitter_javascript

from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar

_IN_OBJECT = (b"w = {\n", b"\n}")
# With its brace on the next line, a bare method also parses as a call and a block.
_METHOD = re.compile(rb"\s*(?!(?:if|for|while|switch|with|function)\b)[\w$]+\s*\([^()]*\)\s*\{")

GRAMMAR = Grammar(
    tree_sitter_javascript.language,
    extensions=(".js", ".mjs", ".cjs", ".jsx"),
    aliases=("js", "jsx", "node"),
    identifiers=frozenset(
        {
            "identifier",
            "property_identifier",
            "private_property_identifier",
            "shorthand_property_identifier",
            "shorthand_property_identifier_pattern",
            "statement_identifier",
        }
    ),
    wrappers=lambda source: (IN_CLASS, BARE) if _METHOD.match(source) else (BARE, IN_CLASS, _IN_OBJECT),
)
