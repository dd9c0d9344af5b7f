"""Compare Java def-use pairs with those in javac's bytecode, for locals and parameters.

    python benchmarks/java_def_use_accuracy.py FOLDER... [--every N] [--show KIND]

Each folder is a module of the JDK's own source, or a project that needs no other library. The reference
shares no code with the analysis. javac decides what each name refers to, and MarkedBytecode.java says which
name each load and store came from. A search back from each load then finds the stores that reach it,
through jumps and the exception table. That file uses javac's internals, so this needs JDK 17.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from def_use_accuracy import Tally

from peft_struct.analysis import analyze, parse

JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1"] + [
    f"--add-{access}=jdk.compiler/com.sun.tools.javac.{package}=ALL-UNNAMED"
    for access, packages in (("exports", "api code file jvm tree util"), ("opens", "jvm"))
    for package in packages.split()
]

# Opcodes, from chapter 6 of the Java Virtual Machine Specification.
LOADS, STORES = range(21, 26), range(54, 59)
SHORT_LOADS, SHORT_STORES = range(26, 46), range(59, 79)
IINC, GOTO, TABLESWITCH, LOOKUPSWITCH, ATHROW, WIDE, GOTO_W = 132, 167, 170, 171, 191, 196, 200
JUMPS = {*range(153, 168), 198, 199}
ENDS = {GOTO, GOTO_W, TABLESWITCH, LOOKUPSWITCH, ATHROW, *range(172, 178)}
# Arrays' elements, integer division, and from `getstatic` on: fields, calls, `new`, casts and monitors.
CAN_RAISE = {*range(46, 54), *range(79, 87), 108, 109, 112, 113, *range(178, 196), 197}
SIZES = {
    **dict.fromkeys([16, 18, *LOADS, *STORES, 188], 2),
    **dict.fromkeys([17, 19, 20, IINC, *JUMPS, *range(178, 185), 187, 189, 192, 193], 3),
    197: 4,
    **dict.fromkeys([185, 186, GOTO_W], 5),
}


def decode(code: bytes, at: int) -> tuple[int, int, int | None, list[int]]:
    """The opcode of the instruction at `at`, its size, the slot of its local, and how far it may jump."""
    opcode = code[at]
    if opcode == WIDE:
        return (
            code[at + 1],
            6 if code[at + 1] == IINC else 4,
            int.from_bytes(code[at + 2 : at + 4], "big"),
            [],
        )
    for short, plain in ((SHORT_LOADS, LOADS), (SHORT_STORES, STORES)):
        if opcode in short:
            return plain[0], 1, short.index(opcode) % 4, []
    if opcode in (TABLESWITCH, LOOKUPSWITCH):
        table = at + 4 - at % 4
        _, first, last = struct.unpack_from(">3i", code + bytes(4), table)
        length = 4 + last - first if opcode == TABLESWITCH else 2 + 2 * first
        words = struct.unpack_from(f">{length}i", code, table)
        return (
            opcode,
            table + 4 * length - at,
            None,
            [words[0], *words[3 :: 1 if opcode == TABLESWITCH else 2]],
        )
    size = SIZES.get(opcode, 1)
    operand = int.from_bytes(code[at + 1 : at + size], "big", signed=True)
    slot = code[at + 1] if opcode in LOADS or opcode in STORES or opcode == IINC else None
    return opcode, size, slot, [operand] if opcode in JUMPS or opcode == GOTO_W else []


class Method:
    """One method's instructions as a graph. A mark is an offset in the code, a slot and a source position."""

    def __init__(
        self, code: str, handlers: list, reads: list, writes: list, anything_can_raise: bool
    ) -> None:
        self.reads = reads
        self.loads: dict[int, int | None] = {}
        self.stores: dict[int, int | None] = {}
        self.before: defaultdict[int, list[int]] = defaultdict(list)
        self.raised_by: defaultdict[int, list[int]] = defaultdict(list)
        data, at = bytes.fromhex(code), 0
        while at < len(data):
            opcode, size, slot, jumps = decode(data, at)
            if opcode in LOADS or opcode == IINC:
                self.loads[at] = slot
            if opcode in STORES or opcode == IINC:
                self.stores[at] = slot
            for distance in jumps if opcode in ENDS else [*jumps, size]:
                self.before[at + distance].append(at)
            for start, end, handler, caught in handlers if anything_can_raise or opcode in CAN_RAISE else ():
                if start <= at < end:
                    self.raised_by[handler].append(at)
                    if not caught:  # a `finally`, which lets nothing past it
                        break
            at += size
        # An inner assignment is marked before the one around it, and stores before it too.
        self.assigned: dict[int, int] = {}
        for start, slot, position in writes:
            free = (at for at in self.stores if at >= start and at not in self.assigned)
            self.assigned[next(at for at in free if self.stores[at] == slot)] = position

    def reaching(self) -> Iterator[tuple[int | None, int]]:
        """The positions of each assignment and a read that it reaches. None stands for the declaration."""
        for load, slot, position in self.reads:
            assert self.loads[load] == slot
            seen, pending = {load}, [load]
            for at in pending:
                if at == 0:
                    yield None, position
                passed = list(self.raised_by[at])
                for earlier in self.before[at]:
                    if self.stores.get(earlier) == slot:
                        yield self.assigned.get(earlier), position
                    else:
                        passed.append(earlier)
                pending += set(passed) - seen
                seen.update(passed)


class Source:
    """One file, as the analysis sees it and as the compiler does."""

    def __init__(self, path: str, records: dict[str, list]) -> None:
        self.path, self.codes = path, records["code"]
        self.tree = tree = parse(Path(path).read_bytes().decode(), "java")
        self.analysis = analyze(tree)
        self.methods = sum(methods for methods, _ in records["names"])
        self.leaves: dict[int, int] = {}
        position = byte = 0
        for leaf in tree.leaves:
            # javac counts UTF-16 code units.
            position += len(tree.source[byte : tree.starts[leaf]].decode().encode("utf-16-le")) // 2
            self.leaves[position], byte = leaf, tree.starts[leaf]
        names = [name for _, names in records["names"] for name in names]
        self.declarations: dict[int, int] = {}
        for name, declaration, *_ in names:
            # The position of a pattern's variable is that of its type.
            leaf, start = self.leaves[name], self.leaves[declaration]
            self.declarations[leaf] = next(at for at in count(start) if tree.text(at) == tree.text(leaf))
        self.captured = {self.leaves[name] for name, _, is_captured, _ in names if is_captured}
        self.constant = {self.leaves[name] for name, *_, is_constant in names if is_constant}

    def reference(self, anything_can_raise: bool = False) -> set[tuple[int, int]]:
        pairs, assignments = set(), defaultdict(set)
        for code in self.codes:
            method = Method(*code, anything_can_raise)
            for leaf in map(self.leaves.get, method.assigned.values()):
                if leaf in self.declarations:
                    assignments[self.declarations[leaf]].add(leaf)
            for written, read in method.reaching():
                # The names that the compiler made up are not among the declarations.
                definition, use = self.leaves.get(written), self.leaves.get(read)
                if use in self.declarations and use not in self.captured:
                    pairs.add(
                        (definition if definition in self.declarations else self.declarations[use], use)
                    )
        # A lambda or an inner class gets a copy, but only of a variable that is assigned once on any path.
        for use in self.captured - self.constant:
            declaration = self.declarations[use]
            pairs |= {(definition, use) for definition in assignments[declaration] or [declaration]}
        return pairs

    def ours(self) -> set[tuple[int, int]]:
        """The analysis's pairs for the names that either side takes for locals."""
        analysis, kinds = self.analysis, self.tree.kinds
        local = [not kinds[variable.scope].endswith(("_body", "program")) for variable in analysis.variables]
        return {
            (definition, use)
            for definition, use in analysis.data_flow
            if local[analysis.bindings[use]] or use in self.declarations
        }

    def compare(self, tally: Tally) -> None:
        ours, theirs = self.ours(), self.reference()
        tally.files += 1
        tally.functions += self.methods
        tally.agreed += len(ours & theirs)
        if ours == theirs:
            return
        loose = self.reference(anything_can_raise=True)
        marked = {
            self.leaves.get(position) for *_, reads, writes in self.codes for *_, position in reads + writes
        }
        for pair in sorted(ours ^ theirs):
            definition, use = pair
            if pair in theirs:
                kind = "the reference gives a closure every assignment" if use in self.captured else "other"
            elif use in self.constant:
                kind = "the compiler put a constant in the variable's place"
            elif pair in loose:
                kind = "a statement that cannot raise is taken to"
            elif use not in self.declarations:
                kind = "an inherited field hides the local"
            elif use not in marked or (definition in self.declarations and definition not in marked):
                kind = "the compiler dropped the code"
            else:
                kind = "other"
            tally.disagree(kind, pair in theirs, self.path, self.tree, pair)


def compile_sources(folder: Path, paths: list[Path]) -> dict[str, dict[str, list]]:
    """What MarkedBytecode.java prints, by file and kind of record."""
    is_module = (folder / "module-info.java").exists()
    options = ["--patch-module", f"{folder.name}={folder}"] if is_module else ["-sourcepath", str(folder)]
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "sources.txt")
        listing.write_text("\n".join(map(str, paths)), encoding="utf-8")
        program = Path(__file__).with_name("MarkedBytecode.java")
        options += ["-d", scratch, "-implicit:none", "-proc:none", "-nowarn"]
        run = subprocess.run(
            ["java", *JAVA_OPTIONS, program, listing, *options], capture_output=True, text=True
        )
    if run.returncode:
        sys.exit(f"javac failed on {folder}:\n{run.stderr}")
    records: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for line in run.stdout.splitlines():
        kind, path, values = line.split("\t")
        records[path][kind].append(json.loads(values))
    return records


def compare(folders: list[Path], every: int = 1) -> Tally:
    tally = Tally()
    for folder in map(Path.resolve, folders):
        paths = [path for path in sorted(folder.rglob("*.java")) if not path.stem.endswith("-info")]
        records = compile_sources(folder, paths[::every])
        for path in map(str, paths[::every]):
            Source(path, records[path]).compare(tally)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take one file in this many")
    parser.add_argument("--show", help="list the disagreements whose kind holds this text")
    options = parser.parse_args()
    compare(options.folders, options.every).report(options.show)


if __name__ == "__main__":
    main()
