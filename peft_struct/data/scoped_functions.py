"""A file's functions, each with the fields that it sees and the way back to its columns in the file."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

from peft_struct.analysis import analyze, parse
from peft_struct.analysis.fields import FieldFinder
from peft_struct.analysis.functions import unnamed_functions
from peft_struct.data.choices import fields_text
from peft_struct.data.functions import SourceFunction, functions_of, without_cuts


@dataclass(frozen=True)
class ScopedFunction(SourceFunction):
    """`indents` has, for each line of `code`, the characters that stand before it in the file."""

    fields: str = ""
    indents: tuple[int, ...] = field(default=(), repr=False)


def find_scoped_functions(code: str, language: str) -> Iterator[ScopedFunction]:
    tree = parse(code, language)
    analysis = analyze(tree)
    bound, finder = sorted(analysis.bindings), FieldFinder(analysis)
    starts = [tree.starts[leaf] for leaf in bound]
    for node, end, function in functions_of(tree, unnamed_functions(tree)):
        last = bisect_left(starts, end) - 1
        fields = finder.at(node, bound[last]) if last >= 0 and bound[last] > node else {}
        written = tree.source[tree.source.rfind(b"\n", 0, tree.starts[node]) + 1 : end].decode().split("\n")
        indents = (
            len(whole) - len(part) for whole, part in zip(written, function.code.split("\n"), strict=True)
        )
        yield ScopedFunction(**vars(function), fields=fields_text(fields), indents=tuple(indents))


def place_as_written(code: str, language: str, stripped: str, start: int) -> tuple[int, int]:
    """The line and column in `code`, from 0, of the character `start` of it without its documentation."""
    waiting = len("".join(stripped[:start].split()))  # apart from its cuts, stripping takes only white space
    for offset, text in without_cuts(code, language)[0]:
        for at, character in enumerate(text):
            if not character.isspace() and (waiting := waiting - 1) < 0:
                before = code.encode()[:offset].decode() + text[:at]
                return before.count("\n"), len(before.rpartition("\n")[2])
    raise ValueError(f"{start} is past the end of the code")
