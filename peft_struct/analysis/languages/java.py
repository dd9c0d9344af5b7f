"""Java."""

import tree_sitter_java

from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar

GRAMMAR = Grammar(
    tree_sitter_java.language,
    extensions=(".java",),
    identifiers=frozenset({"identifier", "type_identifier"}),
    wrappers=lambda source: (BARE, IN_CLASS),
)
