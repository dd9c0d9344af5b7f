"""Compare the def-use pairs of C and C++ with those in clang's unoptimised IR.

    python benchmarks/c_def_use_accuracy.py c|cpp PROJECT ... [--flags="-DX ..."] [--expand] [--show KIND]

Each source file that compiles alone is read as it is written, with its macros unexpanded. Only the lines that
`#if` leaves out are blanked, so that both sides see one program. The pairs are those of the locals and
parameters whose address is not taken. A macro's call is one place, since clang gives all its code that place.
Pairs that the text cannot show, where a macro's body alone names the variable, are counted apart. With
--expand, both sides read the preprocessor's output, and no such pair is left.
"""

import argparse
import re
import shlex
import subprocess
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from def_use_accuracy import Tally
from llvm_def_use import Function, Local, Module, Place

from peft_struct.analysis import analyze, has_errors, language_of, parse

_CONDITIONAL = re.compile(rb"(?m)^[ \t]*#[ \t]*(?:if|el|endif)(?:\\\r?\n|/\*(?s:.*?)\*/|.)*")
_TOKEN = re.compile(
    rb"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])*'|\#(?:\\\n|[^\n])*|\w+|\S"""
)
_OPERATOR = re.compile(rb"\+\+|--|(?:<<|>>|[-+*/%&|^])?=")
_LEAVING = re.compile(rb"\}|(?:return|throw)\b")
_FUNCTIONS = ("function_definition", "lambda_expression")
Pair = tuple[int, int, int]  # the bytes of a variable's declaration, of a definition and of a use


@dataclass
class ClangTally(Tally):
    left_out: Counter[str] = field(default_factory=Counter)


def clang(language: str, flags: Sequence[str], *arguments: str, given: bytes | None = None) -> bytes | None:
    dialect = ["-x", "c++", "-std=gnu++17"] if language == "cpp" else ["-x", "c"]
    run = subprocess.run(
        ["clang", "-w", *dialect, *flags, *arguments, "-o", "-"], input=given, capture_output=True
    )
    return None if run.returncode else run.stdout


def preprocess(source: bytes, language: str, flags: Sequence[str]) -> tuple[bytes, dict[bytes, bool]]:
    """The source without its conditionals and what they leave out; and whether each macro takes arguments."""
    marked = _CONDITIONAL.sub(lambda line: line[0] + b"\n#pragma kept %d\n" % line.start(), source)
    output = clang(language, flags, "-E", "-dD", "-P", "-", given=marked) or b""
    kept, text = {int(start) for start in re.findall(rb"#pragma kept (\d+)", output)}, bytearray(source)
    lines = list(_CONDITIONAL.finditer(source))
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        end = following.start() if following and line.start() not in kept else line.end()
        text[line.start() : end] = re.sub(rb"[^\n]", b" ", source[line.start() : end])
    return bytes(text), {name: bool(mark) for name, mark in re.findall(rb"(?m)^#define (\w+)(\(?)", output)}


def expand(path: Path, language: str, flags: Sequence[str]) -> tuple[bytes, bytes]:
    """The preprocessor's output; and the same lines, of which those from other files are blank."""
    whole, own, is_own, depth = [], [], False, 0
    for line in (clang(language, flags, "-E", str(path)) or b"").split(b"\n"):
        if marker := re.match(rb'# \d+ "(.*)"', line):
            is_own = marker[1] == bytes(path)
        elif line.strip():
            whole.append(line)
            own.append(line * (is_own or depth > 0))  # a function may include a part of its body
            tokens = _TOKEN.findall(own[-1])
            depth += tokens.count(b"{") - tokens.count(b"}")
    # The standard library compiles only as a system header.
    return b'# 1 "<stdin>" 3\n' + b"\n".join(whole), b"\n".join(own)


def macro_calls(source: bytes, macros: dict[bytes, bool]) -> dict[int, int]:
    """The end of each outermost one, by its start."""
    calls, tokens, index = {}, list(_TOKEN.finditer(source)), 0
    while index < len(tokens) - 1:
        name, depth = tokens[index], 0
        if macros.get(name[0]) and tokens[index + 1][0] == b"(":
            while index < len(tokens) - 1 and (depth or tokens[index] is name):
                index += 1
                depth += (tokens[index][0] == b"(") - (tokens[index][0] == b")")
            calls[name.start()] = tokens[index].end()
        elif macros.get(name[0]) is False:
            calls[name.start()] = name.end()
        index += 1
    return calls


class File:
    """A source file, and what each side finds in it."""

    def __init__(self, path: Path, language: str, source: bytes, macros: dict[bytes, bool]) -> None:
        self.path, self.language, self.source = path, language, source
        self.calls = macro_calls(self.source, macros)
        self._call_starts = list(self.calls)
        self._lines = [0, *accumulate(len(line) + 1 for line in self.source.split(b"\n"))]
        self.analysis = analyze(parse(re.sub(rb"[\x80-\xff]", b"_", self.source).decode(), language))
        self.tree = self.analysis.tree
        self._causes: dict[Function, str] = {}
        self.theirs: set[Pair] = set()
        self.functions: dict[int, Function] = {}
        """That of each local which is compared, by the byte of its declaration."""
        self.accesses: defaultdict[int, set[tuple[int, bool]]] = defaultdict(set)

    def byte(self, place: Place) -> int:
        return self._lines[min(place[0], len(self._lines)) - 1] + place[1] - 1

    def site(self, byte: int) -> int:
        """The start of the macro's call that holds a byte, or else the byte."""
        index = bisect_right(self._call_starts, byte) - 1
        return (
            self._call_starts[index] if index >= 0 and byte < self.calls[self._call_starts[index]] else byte
        )

    def _named_at(self, local: Local, place: Place | None) -> int:
        """clang places an assignment at its operator, so the name stands before that, or after a `++`."""
        byte, name = self.byte(place or local.place), re.escape(local.name.encode())
        if operator := _OPERATOR.match(self.source, byte):
            before = re.compile(rb"\b" + name + rb"[\s)]*\Z").search(self.source, max(0, byte - 200), byte)
            after = re.compile(rb"[\s(]*(" + name + rb")\b").match(self.source, operator.end())
            if after and (not before or operator[0] in (b"++", b"--")):
                return after.start(1)
            return before.start() if before else byte
        return byte

    def add(self, function: Function) -> None:
        # A macro's own temporaries, and the compiler's, are not in the source.
        written = {
            local
            for local in function.locals.values()
            if local.name and self.source.startswith(local.name.encode(), self.byte(local.place))
            if self.byte(local.place) not in self.calls
        }
        self.functions |= {self.byte(local.place): function for local in written}
        for access in (each for block in function.blocks.values() for each in block.accesses):
            if (local := function.locals.get(access.slot)) in written:
                self.accesses[self.byte(local.place)].add(
                    (self._named_at(local, access.place), access.stores)
                )
        for local, store, load in function.pairs():
            # `if (auto p = f())` tests `p` with no second name to show for it.
            if local in written and load and load != local.place:
                self.theirs.add(
                    (self.byte(local.place), self._named_at(local, store), self._named_at(local, load))
                )

    def holder(self, node: int) -> int:
        while node > 0 and self.tree.kinds[node] not in _FUNCTIONS:
            node = self.tree.parents[node]
        return node

    def ours(self, tally: ClangTally) -> set[Pair]:
        tree, analysis, pairs = self.tree, self.analysis, set()
        # clang declares a parameter of the old style where its type is written.
        declared = {
            number: leaf for leaf, number in analysis.bindings.items() if tree.starts[leaf] in self.functions
        }
        for definition, use in analysis.data_flow:
            if (declaration := declared.get(analysis.bindings[use])) is None:
                continue
            variable, site, definition = (
                tree.starts[declaration],
                self.site(tree.starts[use]),
                max(definition, declaration),
            )
            if site in self.calls and not self.accesses[variable] & {(site, False), (site, True)}:
                tally.left_out["pairs into an argument that its macro drops"] += 1
            elif (holder := self.holder(use)) > declaration and tree.kinds[holder] == "lambda_expression":
                tally.left_out["pairs into a lambda's copy"] += 1
            else:
                pairs.add((variable, self.site(tree.starts[definition]), site))
        return pairs

    def cause(self, pair: Pair, is_extra: bool) -> str:
        """The first that applies."""
        variable, definition, use = pair
        accesses = self.accesses[variable]
        if any(stores and site in self.calls for site, stores in accesses):
            return "a macro assigns to the variable"
        if is_extra and not accesses >= {(use, False), (definition, True)}:
            return "the compiler drops the read or the assignment"
        if (function := self.functions[variable]) not in self._causes:
            self._causes[function] = self._cause_in(
                function, self.holder(bisect_right(self.tree.starts, variable) - 1)
            )
        return self._causes[function]

    def _cause_in(self, function: Function, node: int) -> str:
        tree, ends = (
            self.tree,
            [(block.end, block.successors) for block in function.blocks.values() if block.end],
        )
        if not node or has_errors(tree.text(node), self.language):
            return "the function does not parse, and is flagged partial"
        if any(tree.kinds[each] == "try_statement" for each in tree.subtree(node)):
            return "a statement in a `try` is taken to throw"
        if any(not successors and self._stops(end) for end, successors in ends):
            return "a function that is declared elsewhere never returns"
        if any(self.byte(end) in self.calls for end, _ in ends):
            return "a macro jumps, or is a constant condition"
        return "other"

    def _is_written_in(self, call: int, variable: int) -> bool:
        name = next(_TOKEN.finditer(self.source, variable))[0]
        return any(token[0] == name for token in _TOKEN.finditer(self.source, call, self.calls[call]))

    def _stops(self, place: Place) -> bool:
        return not _LEAVING.match(self.source, self.byte(place))

    def _shown(self, byte: int) -> str:
        line = bisect_right(self._lines, byte)
        text = self.source[max(self._lines[line - 1], byte - 40) : min(self._lines[line], byte + 40)]
        return f"{line} `{text.decode(errors='replace').strip()}`"

    def compare(self, tally: ClangTally) -> None:
        ours = self.ours(tally)
        unwritten = {
            pair
            for pair in self.theirs
            if any(site in self.calls and not self._is_written_in(site, pair[0]) for site in pair[1:])
        }
        tally.left_out["pairs that only a macro's body names"] += len(unwritten)
        self.theirs -= unwritten
        tally.agreed += len(ours & self.theirs)
        for pair in sorted(ours ^ self.theirs):
            name = next(_TOKEN.finditer(self.source, pair[0]))[0].decode()
            lines = " -> ".join(map(self._shown, pair[1:]))
            side, kind = "extra" if pair in ours else "missed", self.cause(pair, pair in ours)
            getattr(tally, side)[kind] += 1
            tally.examples[kind].append(f"{side} {self.path}: {name} {lines}")


def compare(
    language: str, projects: Iterable[Path], flags: Sequence[str] = (), expanded: bool = False
) -> ClangTally:
    tally, emit = ClangTally(), ("-O0", "-g", "-fno-discard-value-names", "-S", "-emit-llvm")
    for project in projects:
        folders = [project, *(path for path in sorted(project.glob("*")) if path.is_dir())]
        for path in sorted(project.rglob("*")):
            if language_of(path) != language or path.suffix.startswith(".h") or not path.is_file():
                continue
            own = [f"-iquote{path.parent}", *(f"-idirafter{folder}" for folder in folders), *flags]
            if expanded:
                whole, source = expand(path, language, own)
                text, macros = source and clang(language, flags, *emit, "-", given=whole), dict[bytes, bool]()
            else:
                text = clang(language, own, *emit, str(path))
                source, macros = preprocess(path.read_bytes(), language, own) if text else (b"", {})
            if not text:
                tally.left_out["files that do not compile alone"] += 1
                continue
            tally.files += 1
            file = File(path, language, source, macros)
            written = {number for number, line in enumerate(source.split(b"\n"), 1) if line.strip()}
            module = Module(text.decode(errors="replace"))
            functions = list(module.functions("<stdin>" if expanded else path.name, written))
            tally.functions += len({each.line for each in functions})
            for function in functions:
                file.add(function)
            file.compare(tally)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("language", choices=("c", "cpp"))
    parser.add_argument("projects", type=Path, nargs="+")
    parser.add_argument("--flags", default="", help="more arguments for clang")
    parser.add_argument("--expand", action="store_true", help="expand macros first")
    parser.add_argument("--show", help="list the disagreements whose kind holds this text")
    options = parser.parse_args()
    tally = compare(options.language, options.projects, shlex.split(options.flags), options.expand)
    tally.report(options.show)
    for name, count in (+tally.left_out).items():
        print(f"{count:6} left out: {name}")


if __name__ == "__main__":
    main()
