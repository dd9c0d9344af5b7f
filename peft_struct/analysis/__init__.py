"""Parsing and program analysis for eleven languages. See docs/code-graphs.md."""

from peft_struct.analysis.decoding import decode_source
from peft_struct.analysis.languages import LANGUAGES, grammar_of, language_of, resolve_language
from peft_struct.analysis.limits import MAX_DEPTH, MAX_EDGES, MAX_SOURCE_BYTES
from peft_struct.analysis.parsing import has_errors, parse
from peft_struct.analysis.program import Analysis, analyze
from peft_struct.analysis.scopes import Variable
from peft_struct.analysis.shared_extensions import language_of_file, may_be_in
from peft_struct.analysis.syntax import SyntaxTree

__all__ = [
    "LANGUAGES",
    "MAX_DEPTH",
    "MAX_EDGES",
    "MAX_SOURCE_BYTES",
    "Analysis",
    "SyntaxTree",
    "Variable",
    "analyze",
    "decode_source",
    "grammar_of",
    "has_errors",
    "language_of",
    "language_of_file",
    "may_be_in",
    "parse",
    "resolve_language",
]
