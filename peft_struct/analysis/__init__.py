"""Parsing and program analysis for eight languages. See docs/code-graphs.md."""

from peft_struct.analysis.languages import LANGUAGES, grammar_of, language_of, resolve_language
from peft_struct.analysis.syntax import MAX_DEPTH, MAX_SOURCE_BYTES, SyntaxTree, parse

__all__ = [
    "LANGUAGES",
    "MAX_DEPTH",
    "MAX_SOURCE_BYTES",
    "SyntaxTree",
    "grammar_of",
    "language_of",
    "parse",
    "resolve_language",
]
