"""Changing one function in a file's text, and nothing else."""

import difflib
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from peft_struct.analysis import SyntaxTree, parse
from peft_struct.analysis.languages import grammar_of, outline_of
from peft_struct.data.functions import DIRECTIVE, SourceFunction, find_functions, functions_of
from peft_struct.errors import InputError

_LINE_END = re.compile(rb"\r\n|\r|\n")


class Edit(NamedTuple):
    """The bytes from `start` up to `stop` of a `SourceFile`'s tree become `text`, with Unix line ends."""

    start: int
    stop: int
    text: bytes


class SourceFile:
    """A file's text as it is stored. Its tree has Unix line ends, and no byte-order mark."""

    def __init__(self, text: str, language: str) -> None:
        self._mark = "\ufeff" * text.startswith("\ufeff")
        stored = text.removeprefix(self._mark).encode()
        self._line_ends = _LINE_END.findall(stored) or [b"\n"]
        self._stored, self._form = stored, grammar_of(language).documentation
        self.tree = parse(_LINE_END.sub(b"\n", stored).decode(), language)
        self._breaks = [match.start() for match in re.finditer(b"\n", self.tree.source)]
        # Where each line starts in the stored text.
        self._starts = [0, *(match.end() for match in _LINE_END.finditer(stored))]
        self._functions = {
            (each.line, each.name): (node, end, each) for node, end, each in functions_of(self.tree)
        }

    def function(self, line: int, name: str) -> SourceFunction | None:
        return self._functions.get((line, name), (0, 0, None))[2]

    def _line_start(self, position: int) -> int:
        return self.tree.source.rfind(b"\n", 0, position) + 1

    def _margin(self, position: int) -> bytes:
        opening = self.tree.source[self._line_start(position) : position]
        return opening[: len(opening) - len(opening.lstrip(b" \t"))]

    def _opens_line(self, position: int) -> bool:
        return self._line_start(position) + len(self._margin(position)) == position

    def _lines(self, text: str, margin: bytes) -> bytes:
        if not (lines := self._form.lines(text, len(margin.expandtabs(4)))):
            raise InputError("the prediction is empty")
        return b"".join(margin + line.encode() + b"\n" for line in lines)

    def documenting(self, function: SourceFunction, text: str) -> Edit:
        node, end, _ = self._functions[function.line, function.name]
        tree = self.tree
        if self._form.is_inside:
            return self._docstring(node, text)
        preamble = outline_of(tree.language).preamble(tree, node)
        # Such as `export` and Ruby's `private`, which the comment has to precede.
        while (
            (outer := tree.parents[node]) > 0
            and tree.lines[outer] == function.line
            and tree.ends[outer] <= end + 1
        ):
            node = outer
        start = tree.starts[min([node, *preamble])]
        margin = self._margin(start)
        if not self._opens_line(start):
            return Edit(
                len(tree.source[:start].rstrip(b" \t")), start, b"\n" + self._lines(text, margin) + margin
            )
        start = self._line_start(start)
        while start and DIRECTIVE.match(tree.source[(above := self._line_start(start - 1)) : start].decode()):
            start = above
        return Edit(start, start, self._lines(text, margin))

    def _docstring(self, node: int, text: str) -> Edit:
        tree = self.tree
        colon, body = tree.find(node, ":"), tree.children(tree.child(node, "body") or 0)
        if colon is None or not body:
            raise InputError("the function does not parse")
        first, after = tree.starts[body[0]], tree.ends[colon]
        gap = tree.source[after:first]
        if b"\n" in gap and not gap.lstrip(b" \t").startswith(b"\\"):
            start = after + gap.index(b"\n") + 1
            return Edit(start, start, self._lines(text, self._margin(first)))
        margin = self._margin(tree.starts[node])
        step = re.search(rb":\n([ \t]+)\S", tree.source)  # the file's first indentation
        margin += step[1] if step else b"    "
        return Edit(after, first, b"\n" + self._lines(text, margin) + margin)

    def replacing(self, function: SourceFunction, code: str) -> list[Edit]:
        """Lines that `code` shares with the function keep their bytes, which matters within a string."""
        node, end, _ = self._functions[function.line, function.name]
        language, start = self.tree.language, self.tree.starts[node]
        code = _LINE_END.sub(b"\n", code.encode()).decode()
        found = [each.code for each in find_functions(code, language)]
        if (tree := parse(code, language)).partial or found != [code]:
            raise InputError("the prediction is not one whole function")
        if _tokens(tree) == _tokens(parse(function.code, language)):
            return []
        written, margin = self.tree.source[start:end].split(b"\n"), self._margin(start)
        # Where a string has lines left of the margin, the model cannot tell them from those at the margin.
        is_ragged = any(line and not line.startswith(margin) for line in written[1:])
        doubtful = _lines_within_strings(tree) if is_ragged else set()
        starts = [start]
        for line in written:
            starts.append(starts[-1] + len(line) + 1)
        old, new, edits = function.code.split("\n"), code.split("\n"), []
        for tag, low, high, first, last in difflib.SequenceMatcher(
            None, old, new, autojunk=False
        ).get_opcodes():
            if tag != "equal":
                if not doubtful.isdisjoint(range(first, last)):
                    raise InputError("it changes a string whose indentation the model was not shown")
                text = b"".join(margin * bool(line) + line.encode() + b"\n" for line in new[first:last])
                begin, stop = starts[low], starts[high]
                if low == 0:  # the function's first line has its margin already
                    text = text.removeprefix(margin) + margin * (high == 0)
                if high == len(old):  # and its last one its line end
                    shift = int(low == high or first == last)
                    begin, stop, text = begin - shift, stop - 1, (b"\n" * shift + text)[:-1]
                edits.append(Edit(begin, stop, text))
        return edits

    def edited(self, edits: Sequence[Edit]) -> str:
        """The stored text after `edits`. A new line ends as the one at which it is put."""
        parts, done = [], 0
        for start, stop, text in sorted(edits):
            line, place = self._stored_place(start)
            parts += [
                self._stored[done:place],
                text.replace(b"\n", self._line_ends[min(line, len(self._line_ends) - 1)]),
            ]
            done = self._stored_place(stop)[1]
        return self._mark + b"".join([*parts, self._stored[done:]]).decode()

    def _stored_place(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._breaks, position - 1)
        return line, self._starts[line] + position - self._line_start(position)

    def keeps_code(self, edits: Sequence[Edit]) -> bool:
        """Whether the tree is the same after `edits`, but for documentation."""
        return _code(self.tree) == _code(SourceFile(self.edited(edits), self.tree.language).tree)

    def keeps_parsing(self, edits: Sequence[Edit]) -> bool:
        return self.tree.partial or not SourceFile(self.edited(edits), self.tree.language).tree.partial


def _lines_within_strings(tree: SyntaxTree) -> set[int]:
    """Those that begin inside one, counted from 0."""
    strings = (
        node for node, kind in enumerate(tree.kinds) if re.search("string|heredoc|nowdoc|text_block", kind)
    )
    return {tree.lines[node] + more for node in strings for more in range(tree.text(node).count("\n"))}


def _tokens(tree: SyntaxTree) -> tuple[list[tuple[str, int, str]], list[bytes]]:
    """All that is not layout."""
    nodes = [
        (kind, tree.parents[node], "" if tree.children(node) else tree.text(node))
        for node, kind in enumerate(tree.kinds)
    ]
    return nodes, [b" ".join(tree.source[start:end].split()) for start, end in tree.comments]


def _code(tree: SyntaxTree) -> list[tuple[str, int, str]]:
    """Each node's kind, depth and text, without docstrings."""
    depths, found, skipped = [0] * len(tree), [], 0
    docstrings = outline_of(tree.language).docstrings
    for node in range(1, len(tree)):
        depths[node] = depths[tree.parents[node]] + 1
        if docstrings and tree.parents[node] == node - 1 and docstrings.is_bare_string(tree, node):
            skipped = tree.ends[node]
        if tree.starts[node] >= skipped:
            found.append((tree.kinds[node], depths[node], "" if tree.children(node) else tree.text(node)))
    return found
