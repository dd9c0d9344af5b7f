"""Ruby."""

import tree_sitter_ruby

from peft_struct.analysis.grammar import Grammar

GRAMMAR = Grammar(
    tree_sitter_ruby.language,
    extensions=(".rb", ".rake", ".gemspec"),
    aliases=("rb",),
    identifiers=frozenset(
        {"identifier", "constant", "instance_variable", "class_variable", "global_variable"}
    ),
)
