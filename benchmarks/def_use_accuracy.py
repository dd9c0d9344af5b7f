"""Compare Python def-use pairs with those in CPython's own bytecode, on the standard library.

    python benchmarks/def_use_accuracy.py [--every N] [--show KIND]

The reference shares no code with the analysis. CPython's compiler decides what each name refers to, and
which instruction can follow which, exceptions included. A search from each store then finds the loads that it
reaches, and the compiler's column table leads back to the source. Later versions fuse loads and inline
comprehensions, which loses those columns, so this needs Python 3.11.
"""

import argparse
import dis
import inspect
import sys
import sysconfig
import tokenize
import warnings
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from types import CodeType

from peft_struct.analysis import SyntaxTree, analyze, parse

LOADS = {"LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF"}
STORES = {"STORE_FAST", "STORE_DEREF"}
DELETES = {"DELETE_FAST", "DELETE_DEREF"}
ENDS = {
    "RETURN_VALUE",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
}
CANNOT_RAISE = STORES | {
    "LOAD_CONST",
    "NOP",
    "POP_TOP",
    "POP_EXCEPT",
    "COPY",
    "SWAP",
    "EXTENDED_ARG",
    "PUSH_NULL",
}
CANNOT_RAISE |= {"JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "PUSH_EXC_INFO"}
PARAMETER = -1


class Bytecode:
    """One function's instructions as a graph."""

    def __init__(
        self, code: CodeType, with_can_swallow: bool = True, anything_can_raise: bool = False
    ) -> None:
        self.code = code
        self.instructions = list(dis.get_instructions(code))
        place = {instruction.offset: index for index, instruction in enumerate(self.instructions)}
        self.following: list[list[int]] = []
        for index, instruction in enumerate(self.instructions):
            targets = [] if instruction.opname in ENDS else [index + 1]
            recent = [other.opname for other in self.instructions[max(index - 2, 0) : index]]
            if instruction.opcode in dis.hasjrel and (with_can_swallow or "WITH_EXCEPT_START" not in recent):
                targets.append(place[instruction.argval])
            self.following.append(targets)
        self.handlers: dict[int, int] = {}
        for entry in dis.Bytecode(code).exception_entries:
            for offset in range(entry.start, entry.end, 2):
                if offset in place and (
                    anything_can_raise or self.instructions[place[offset]].opname not in CANNOT_RAISE
                ):
                    self.handlers[place[offset]] = place[entry.target]

    def reached(self, start: int, name: str | None) -> set[int]:
        """The instructions that can run after `start`, up to the next store to `name`."""
        seen: set[int] = set()
        pending = [0] if start == PARAMETER else list(self.following[start])
        while pending:
            index = pending.pop()
            if index not in seen and index < len(self.instructions):
                seen.add(index)
                instruction = self.instructions[index]
                if index in self.handlers:
                    pending.append(self.handlers[index])
                if instruction.opname not in STORES | DELETES or instruction.argval != name:
                    pending += self.following[index]
        return seen

    def pairs(self):
        """Each (name, store, load), for the function's own variables. A parameter's store is None."""
        code = self.code
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        stores = [(PARAMETER, name) for name in code.co_varnames[:count]]
        stores += [(index, op.argval) for index, op in enumerate(self.instructions) if op.opname in STORES]
        closures = [
            (index, op.argval)
            for index, op in enumerate(self.instructions)
            if isinstance(op.argval, CodeType)
        ]
        # A function, unlike a comprehension, may be called after later assignments.
        after = {
            index: self.reached(index, None)
            for index, inner in closures
            if inner.co_freevars and is_function(inner)
        }
        for start, name in stores:
            if name in code.co_freevars:
                continue
            store = None if start == PARAMETER else self.instructions[start]
            reached = self.reached(start, name)
            for index in reached:
                load = self.instructions[index]
                if load.opname in LOADS and load.argval == name:
                    yield name, store, load
            for index, inner in closures:
                if index in reached or start in after.get(index, ()):
                    for load in captured_loads(inner, name):
                        yield name, store, load


def is_function(code: CodeType) -> bool:
    return not code.co_name.endswith(("comp>", "<genexpr>"))


def nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def captured_loads(code: CodeType, name: str):
    """The loads, in a closure and those inside it, that see the value which `name` has outside."""
    if name in code.co_freevars:
        bytecode = Bytecode(code)
        for index in bytecode.reached(PARAMETER, name):
            instruction = bytecode.instructions[index]
            if instruction.opname in LOADS and instruction.argval == name:
                yield instruction
            elif isinstance(instruction.argval, CodeType):
                yield from captured_loads(instruction.argval, name)


@dataclass
class Tally:
    files: int = 0
    functions: int = 0
    agreed: int = 0
    extra: Counter = field(default_factory=Counter)
    missed: Counter = field(default_factory=Counter)
    examples: defaultdict = field(default_factory=lambda: defaultdict(list))

    @property
    def precision(self) -> float:
        return self.agreed / (self.agreed + self.extra.total())

    @property
    def recall(self) -> float:
        return self.agreed / (self.agreed + self.missed.total())

    def disagree(
        self, kind: str, is_missed: bool, label: str, tree: SyntaxTree, pair: tuple[int, int]
    ) -> None:
        """Count a pair that only the reference has, if `is_missed`, or else only the analysis."""
        (self.missed if is_missed else self.extra)[kind] += 1
        lines = " -> ".join(str(tree.lines[leaf]) for leaf in pair)
        self.examples[kind].append(
            f"{'missed' if is_missed else 'extra'} {label}: {tree.text(pair[0])} {lines}"
        )

    def report(self, show: str | None) -> None:
        """Print the figures, and each disagreement whose kind holds the text `show`."""
        print(f"{self.files} files, {self.functions:,} functions, {self.agreed:,} pairs agreed")
        print(f"precision {self.precision:.2%}, recall {self.recall:.2%}")
        for side, counts in (("extra", self.extra), ("missed", self.missed)):
            for kind, count in counts.most_common():
                print(f"{count:6} {side}: {kind}")
        for kind, examples in self.examples.items():
            if show and show in kind:
                print(*examples, sep="\n")


class Module:
    """One file, as the analysis sees it and as the compiler does."""

    def __init__(self, source: str) -> None:
        self.tree = tree = parse(source, "python")
        self.analysis = analyze(tree)
        with warnings.catch_warnings(action="ignore"):
            pending = [compile(source, "<module>", "exec", dont_inherit=True)]
        self.codes = []
        while pending:
            code = pending.pop()
            pending += nested(code)
            if code.co_flags & inspect.CO_OPTIMIZED:
                self.codes.append(code)
        self.line_starts = [0, 0, *accumulate(len(line) + 1 for line in tree.source.split(b"\n"))]
        self.leaves = defaultdict(list)
        for leaf in tree.leaves:
            if tree.kinds[leaf] == "identifier":
                self.leaves[tree.text(leaf)].append(leaf)

    def named(self, name: str, line: int, column: int) -> list[int]:
        """The leaves with this name, from a position on."""
        leaves = self.leaves.get(name) or self.leaves.get(name[name.find("__", 1) :], [])
        return leaves[
            bisect_left(leaves, self.line_starts[line] + column, key=self.tree.starts.__getitem__) :
        ]

    def leaf_of(self, code: CodeType, name: str, instruction: dis.Instruction | None) -> int | None:
        tree = self.tree
        if instruction is None:
            candidates = self.named(name, code.co_firstlineno, 0)
            lists = ("parameters", "lambda_parameters")
            first = min(
                (
                    (op.positions.lineno, op.positions.col_offset)
                    for op in dis.get_instructions(code)
                    if op.opname in LOADS
                ),
                default=None,
            )
            parameters = [leaf for leaf in candidates[:200] if self.in_header(leaf, lists)]
            if code.co_name == "<lambda>" and first:
                limit = self.line_starts[first[0]] + first[1]
                parameters = [leaf for leaf in parameters if tree.starts[leaf] < limit][-1:]
            return parameters[0] if parameters else None
        line, end_line, column, end_column = instruction.positions
        if line is None or column is None:
            return None
        # The position of an import, a `def` or an `except` is the whole statement's.
        end = self.line_starts[end_line] + end_column
        candidates = [leaf for leaf in self.named(name, line, column)[:20] if tree.starts[leaf] < end]
        if len(candidates) > 1 and tree.kinds[tree.parents[candidates[0]]] in ("dotted_name", "attribute"):
            bound = [
                leaf
                for leaf in candidates
                if tree.fields[leaf] != "attribute" and tree.fields[tree.parents[leaf]] != "module_name"
            ]
            aliases = [leaf for leaf in bound if tree.fields[leaf] == "alias"]
            candidates = aliases or bound
        return candidates[0] if candidates else None

    def in_header(self, leaf: int, lists: tuple[str, ...]) -> bool:
        node = leaf
        while self.tree.kinds[self.tree.parents[node]].endswith(("_parameter", "_splat_pattern")):
            if self.tree.fields[node] in ("value", "type"):
                return False
            node = self.tree.parents[node]
        return self.tree.kinds[self.tree.parents[node]] in lists

    def reference(self, **assumptions: bool) -> set[tuple[int, int]]:
        pairs = set()
        for code in self.codes:
            for name, store, load in Bytecode(code, **assumptions).pairs():
                pair = self.leaf_of(code, name, store), self.leaf_of(code, name, load)
                # Only names that the compiler made up have no leaf.
                if None not in pair:
                    pairs.add(pair)
                else:
                    assert not name.isidentifier() or name == "__class__", (name, code)
        return pairs

    def ours(self) -> set[tuple[int, int]]:
        """The analysis's pairs for the variables of functions, lambdas and comprehensions."""
        analysis, kinds = self.analysis, self.tree.kinds
        local = [
            kinds[variable.scope] not in ("module", "class_definition") for variable in analysis.variables
        ]
        return {pair for pair in analysis.data_flow if local[analysis.bindings[pair[0]]]}

    def compare(self, tally: Tally, label: str) -> None:
        ours, theirs = self.ours(), self.reference()
        tally.files += 1
        tally.functions += sum(not code.co_name.startswith("<") for code in self.codes)
        tally.agreed += len(ours & theirs)
        if ours == theirs:
            return
        strict, loose = self.reference(with_can_swallow=False), self.reference(anything_can_raise=True)
        compiled = {leaf for pair in loose for leaf in pair}
        for pair in sorted(ours ^ theirs):
            if pair in theirs:
                kind = "a `with` may swallow an exception" if pair not in strict else "other"
            elif pair in loose:
                kind = "a statement that cannot raise is taken to"
            elif self.is_nonlocal(pair[0]):
                kind = "assigned through `nonlocal`"
            elif self.in_generator(pair[1]):
                kind = "a stored generator expression may run later"
            else:
                kind = "the compiler dropped the code" if not compiled.issuperset(pair) else "other"
            tally.disagree(kind, pair in theirs, label, self.tree, pair)

    def in_generator(self, node: int) -> bool:
        while node > 0 and self.tree.kinds[node] != "generator_expression":
            node = self.tree.parents[node]
        return node > 0

    def is_nonlocal(self, definition: int) -> bool:
        tree, node = self.tree, definition
        while node > 0 and tree.kinds[node] != "function_definition":
            node = tree.parents[node]
        return node > self.analysis.variables[self.analysis.bindings[definition]].scope


def library_files() -> list[Path]:
    root = Path(sysconfig.get_paths()["stdlib"])
    skipped = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
    return [path for path in sorted(root.rglob("*.py")) if not skipped & set(path.relative_to(root).parts)]


def compare(paths: list[Path]) -> Tally:
    tally = Tally()
    for path in paths:
        with tokenize.open(path) as file:
            Module(file.read()).compare(tally, str(path))
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--every", type=int, default=1, help="take one file in this many")
    parser.add_argument("--show", help="list the disagreements whose kind holds this text")
    options = parser.parse_args()
    if sys.version_info[:2] != (3, 11):
        sys.exit("the reference reads the bytecode of Python 3.11")
    compare(library_files()[:: options.every]).report(options.show)


if __name__ == "__main__":
    main()
