"""C#."""

import re

import tree_sitter_c_sharp

from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar

# Outside a class, a method parses as a local function, if at all.
_MEMBER = re.compile(rb"\s*(?:public|private|protected|internal)\b|[^;={]*(?:\{|=>)")

GRAMMAR = Grammar(
    tree_sitter_c_sharp.language,
    extensions=(".cs", ".csx"),
    aliases=("c#", "cs", "csharp", "c-sharp", "c sharp"),
    identifiers=frozenset({"identifier", "implicit_parameter"}),
    wrappers=lambda source: (IN_CLASS, BARE) if _MEMBER.match(source) else (BARE, IN_CLASS),
)
