"""C."""

import tree_sitter_c

from peft_struct.analysis.grammar import Grammar

GRAMMAR = Grammar(
    tree_sitter_c.language,
    extensions=(".c", ".h"),
    identifiers=frozenset({"identifier", "type_identifier", "field_identifier", "statement_identifier"}),
)
