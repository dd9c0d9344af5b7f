"""The functions in a source file, each with its documentation, and code with documentation removed."""

import re
import textwrap
from bisect import bisect_right
from collections.abc import Container, Iterator
from dataclasses import dataclass

from peft_struct.analysis import LANGUAGES, SyntaxTree, grammar_of, parse, resolve_language
from peft_struct.analysis.documentation import documentation_cuts
from peft_struct.analysis.functions import outermost_functions
from peft_struct.analysis.languages import outline_of
from peft_struct.analysis.outline import Docstrings
from peft_struct.data.summaries import comment_text

_NOTE = re.compile(r"(//|#|/\*) *(todo|fixme|xxx|hack)\b|#!/|# *(frozen_string|(en)?coding:)", re.IGNORECASE)
# Formatters and linters serve several languages, so each one's directives hold for all.
_DIRECTIVES = sorted({each for language in LANGUAGES for each in outline_of(language).directives})
DIRECTIVE = re.compile(rf"[ \t]*(//|#|/\*) ?({'|'.join(map(re.escape, _DIRECTIVES))})")
_CODE = re.compile(rb"[ \t]*[^\s/]")
_DOCUMENTING = re.compile(rb"/\*\*[^/*]|///[^/]")
_GAP = re.compile(rb"(\s|#[ \t]*(pragma|if|region|nullable).*|export\b|default\b)*+")


@dataclass(frozen=True)
class SourceFunction:
    """`is_documented` also counts documentation without prose, such as `/// <inheritdoc/>`."""

    line: int
    code: str
    documentation: str
    name: str
    is_documented: bool

    @property
    def last_line(self) -> int:
        return self.line + self.code.count("\n")


def _docstring(tree: SyntaxTree, body: int, docstrings: Docstrings | None) -> str | None:
    statements = tree.children(body)
    if not docstrings or not statements or not docstrings.is_bare_string(tree, statements[0]):
        return None
    return docstrings.text(tree.text(statements[0]))


def _is_documentation(comment: str) -> bool:
    return not all(_NOTE.match(each) or DIRECTIVE.match(each) for each in comment.splitlines())


def _comment_of(tree: SyntaxTree, function: int, comments: dict[int, str]) -> str:
    """The first that documents a function, from above its attributes or overloads down to its own line."""
    outline = outline_of(tree.language)
    lines = [tree.lines[node] for node in (*outline.preamble(tree, function), function)]
    found = [outline.documentation(tree, function, _comment_above(comments, line)) for line in lines]
    return next(filter(_is_documentation, found), found[-1])


def _follows_documentation(tree: SyntaxTree, function: int) -> bool:
    """Documentation tools also take their own kind of comment across blank lines, and on the same line."""
    position = tree.starts[min([function, *outline_of(tree.language).preamble(tree, function)])]
    for number in reversed(range(bisect_right(tree.comments, (position, 0)))):
        start, end = tree.comments[number]
        if not _GAP.fullmatch(tree.source, end, position):
            break
        if _DOCUMENTING.match(tree.source, position := start):
            return True
    return False


def _comments_by_last_line(tree: SyntaxTree) -> dict[int, str]:
    """The comments that have their lines to themselves."""
    comments = {}
    line, position = 1, 0
    for start, end in tree.comments:
        before, newline, margin = tree.source[position:start].rpartition(b"\n")
        line += before.count(b"\n") + len(newline)
        text = tree.source[start:end].decode()
        precedes_code = text.endswith("*/") and _CODE.match(tree.source, end)
        if (newline or tree.source[position - 1 : position] in b"\n") and not (
            margin.strip() or precedes_code
        ):
            comments[line + text.rstrip().count("\n")] = text.rstrip()
        line += text.count("\n")
        position = end
    return comments


def _comment_above(comments: dict[int, str], line: int) -> str:
    """As it is written."""
    run: list[str] = []
    while (text := comments.pop(line - 1, None)) is not None:
        if text.startswith("/*"):
            # A block comment stands alone, and one for the documentation tool outranks notes under it.
            return text if not run or text.startswith("/**") else "\n".join(reversed(run))
        run.append(text)
        line -= 1 + text.count("\n")
    return "\n".join(reversed(run))


def find_functions(code: str, language: str) -> Iterator[SourceFunction]:
    """The named functions that have a body, at the left margin. One nested in another is part of it."""
    return (function for *_, function in functions_of(parse(code, language)))


def functions_of(tree: SyntaxTree, others: Container[int] = ()) -> Iterator[tuple[int, int, SourceFunction]]:
    """`find_functions`, each after its first node and the byte at which it ends.

    The nodes in `others` count as functions too.
    """
    outline = outline_of(tree.language)
    comments = {} if outline.docstrings else _comments_by_last_line(tree)
    for whole, body, covered in outermost_functions(tree, others):
        line = tree.lines[whole]
        docstring, comment = _docstring(tree, body, outline.docstrings), _comment_of(tree, whole, comments)
        is_documented = (
            docstring is not None or _is_documentation(comment) or _follows_documentation(tree, whole)
        )
        documentation = docstring or (comment and comment_text(comment))
        start = tree.starts[whole]
        opening = tree.source[tree.source.rfind(b"\n", 0, start) + 1 : start]
        margin = opening[: len(opening) - len(opening.lstrip())]
        code = tree.source[start:covered].replace(b"\n" + margin, b"\n").decode()
        yield (
            whole,
            covered,
            SourceFunction(line, code, documentation, outline.name(tree, whole), is_documented),
        )


def dedent(code: str, language: str) -> str:
    """Move code to the left margin, also a method that was cut out from its first token on."""
    first, *rest = textwrap.dedent(code).split("\n")
    margins = [
        line[: len(line) - len(line.lstrip())] for line in rest if line and not line.lstrip().startswith(")")
    ]
    margin = min(margins, key=len, default="")
    shift = len(margin)
    if grammar_of(resolve_language(language)).is_indented and not first.startswith("@"):
        shift = max(0, shift - (1 if "\t" in margin else 4))
    return "\n".join([first, *(line[:shift].lstrip(" \t") + line[shift:] for line in rest)])


def strip_documentation(code: str, language: str) -> str:
    """`code` without docstrings, comments or blank lines."""
    return strip_and_check(code, language)[0]


def strip_and_check(code: str, language: str) -> tuple[str, bool]:
    """`strip_documentation`, and whether `code` parses. If it does, so does the result."""
    pieces, parses = without_cuts(code, language)
    text = "".join(text for _, text in pieces)
    return dedent("\n".join(line.rstrip() for line in text.split("\n") if line.strip()), language), parses


def without_cuts(code: str, language: str) -> tuple[list[tuple[int, str]], bool]:
    """What is left between its comments and docstrings, each after its first byte; and whether it parses."""
    source, cuts, parses = documentation_cuts(code, language)
    pieces, position = [], 0
    for start, end, filler in cuts:
        if start >= position:
            pieces.append((position, (source[position:start] + filler).decode()))
            position = end
    return [*pieces, (position, source[position:].decode())], parses
