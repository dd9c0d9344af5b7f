"""Go."""

import tree_sitter_go

from peft_struct.analysis.grammar import Grammar

GRAMMAR = Grammar(
    tree_sitter_go.language,
    extensions=(".go",),
    aliases=("golang",),
    identifiers=frozenset(
        {"identifier", "type_identifier", "field_identifier", "package_identifier", "label_name"}
    ),
)
