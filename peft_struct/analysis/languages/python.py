"""Python."""

import tree_sitter_python

from peft_struct.analysis.grammar import Grammar

GRAMMAR = Grammar(
    tree_sitter_python.language,
    extensions=(".py", ".pyi", ".pyw"),
    aliases=("py", "python3"),
    identifiers=frozenset({"identifier"}),
    atoms=frozenset({"string_content"}),
)
