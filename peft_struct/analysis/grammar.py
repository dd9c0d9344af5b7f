"""What the parser needs to know of a language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from peft_struct.analysis.comments import DocForm
from peft_struct.analysis.patches import Mend

# Text to put before and after a snippet, so that the grammar takes it for a whole file.
Wrapper = tuple[bytes, bytes]
BARE: Wrapper = (b"", b"")
IN_CLASS: Wrapper = (b"class W {\n", b"\n}")


class Borrowed(NamedTuple):
    """An extension of another language that this one uses too."""

    extension: str
    is_own: Callable[[str], bool]
    """Whether a file's text shows that it is not in the other language."""


@dataclass(frozen=True)
class Grammar:
    load: Callable[[], object]
    """The function of the grammar's wheel that gives its `TSLanguage`."""
    extensions: tuple[str, ...]
    identifiers: frozenset[str]
    """Kinds of leaf that are names."""
    documentation: DocForm
    aliases: tuple[str, ...] = ()
    atoms: frozenset[str] = frozenset()
    """Kinds, besides names, that are one token although the grammar gives them children."""
    needs_lines: bool = True
    """Whether line breaks matter outside comments and directives."""
    line_comment: str = "//"
    """A language with `//` has `/* */` too."""
    has_braces: bool = True
    """Whether braces enclose a function's body."""
    is_indented: bool = False
    """Whether indentation alone closes a block."""
    encoding: Callable[[bytes], str] = lambda source: "utf-8"
    wrappers: Callable[[bytes], Sequence[Wrapper]] = lambda source: (BARE,)
    """The ways to read a source, the likeliest first."""
    respell: Callable[[bytes], tuple[bytes, list[tuple[int, int]]]] | None = None
    """For valid code that the grammar rejects: the same code at the same offsets, and its comments."""
    repairs: tuple[Mend, ...] = ()
    """For valid code that the grammar rejects. Each is kept if it lessens the errors."""
    corrections: tuple[Mend, ...] = ()
    """For valid code that the grammar misreads. Each is kept unless it adds errors."""
    dialects: Callable[[bytes], Sequence[Callable[[], object]]] | None = None
    """Where the wheel has several grammars: those that may fit a source, the likeliest first."""
    borrowed: Borrowed | None = None
