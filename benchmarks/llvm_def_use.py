"""Def-use pairs in the LLVM IR that clang writes with `-O0 -g`. It shares no code with the analysis.

Each local is an `alloca`. One whose address is not taken is only ever loaded and stored, so a search from
each store along the branches finds the loads that it reaches. Debug records lead back to lines and columns.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

Place = tuple[int, int]  # a line and a column, from 1

_FUNCTION = re.compile(r"(?ms)^define [^\n]* !dbg (!\d+) \{\n(.*?)^\}")
_RECORD = re.compile(r"(?m)^(!\d+) = (?:distinct )?(!DI.*)")
_VALUE = r"%[\w.$-]+"
_DECLARE = re.compile(rf"dbg[._]declare\((?:metadata )?.*({_VALUE}), (?:metadata )?(!\d+),.*?(!\d+)\)?$")
_LOAD = re.compile(rf"({_VALUE}) = load .* ({_VALUE}), align")
_STORE = re.compile(rf"store .* (\S+), .*(?:\*|ptr) ({_VALUE}), align")
# The number that clang keeps here says where to go on once a scope's destructors have run.
_EXIT_SLOT = "%cleanup.dest.slot"


class Local(NamedTuple):
    name: str
    place: Place


class Access(NamedTuple):
    """A declaration counts as a store, as it does in the analysis."""

    slot: str
    stores: bool
    place: Place | None


@dataclass
class Block:
    accesses: list[Access] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    sets_exit: str | None = None
    exits: dict[str, str] = field(default_factory=dict)
    """Where a switch on `_EXIT_SLOT` leads, by its value."""
    decided: dict[str, str] = field(default_factory=dict)
    """For `a && b` as a value: the only way on, by the block that skipped `b`."""
    end: Place | None = None


class Module:
    def __init__(self, text: str) -> None:
        self._text, self._records = text, dict(_RECORD.findall(text))

    def field(self, record: str, name: str) -> str:
        found = re.search(rf"[( ]{name}: (\"[^\"]*\"|[^,)]+)", self._records.get(record, ""))
        return found[1].strip('"') if found else ""

    def place(self, record: str) -> Place | None:
        line = int(self.field(record, "line") or 0)
        return (line, int(self.field(record, "column") or 1)) if line else None

    def qualifiers(self, variable: str) -> Iterator[str]:
        """The outermost tags of a variable's type, through any typedefs."""
        record = self.field(variable, "type")
        while tag := self.field(record, "tag"):
            yield tag
            if tag not in ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type"):
                return
            record = self.field(record, "baseType")

    def functions(self, file_name: str, lines: Container[int]) -> Iterator["Function"]:
        """Those that begin on these lines of one file. A template comes once for each instance."""
        for record, body in _FUNCTION.findall(self._text):
            is_here = self.field(self.field(record, "file"), "filename").rpartition("/")[2] == file_name
            line = int(self.field(record, "line") or 0)
            if is_here and line in lines and "Artificial" not in self.field(record, "flags"):
                yield Function(self, line, body)


class Function:
    """`locals` has those whose address is not taken. A reference is an address, and a constant is folded."""

    def __init__(self, module: Module, line: int, body: str) -> None:
        self.line, self._module = line, module
        self.locals: dict[str, Local] = {}
        self.blocks: defaultdict[str, Block] = defaultdict(Block)
        self._escaped: set[str] = set()
        self._constant: set[str] = set()
        self._choices: dict[str, list[tuple[str, str]]] = {}
        self._exit_values: set[str] = set()
        label, slots = "entry", set()
        # A switch or an `invoke` goes on over several lines.
        for text in re.sub(r"\n(?:    +| +(?=\]))", " ", body).split("\n"):
            if named := re.match(r"([\w.$-]+):", text):
                label = named[1]
            elif " = alloca " in text:
                slots.add(text.split()[0])
            elif text:
                self._read(text.strip(), self.blocks[label])
        slots -= self._escaped
        self.locals = {slot: each for slot, each in self.locals.items() if slot in slots}

    def _read(self, text: str, block: Block) -> None:
        module, located = self._module, re.search(r"!dbg (!\d+)", text)
        place = module.place(located[1]) if located else None
        if declared := _DECLARE.search(text):
            slot, variable, place = declared[1], declared[2], module.place(declared[3])
            tags = list(module.qualifiers(variable))
            if place and not module.field(variable, "flags") and not any("reference" in tag for tag in tags):
                self.locals[slot] = Local(module.field(variable, "name"), place)
                block.accesses.append(Access(slot, True, None))
            if "DW_OP_deref" in text:  # it lives in the caller, as a returned object does
                self._escaped.add(slot)
            if "DW_TAG_const_type" in tags:
                self._constant.add(slot)
        elif loaded := _LOAD.match(text):
            block.accesses.append(Access(loaded[2], False, place))
            if loaded[2] == _EXIT_SLOT:
                self._exit_values.add(loaded[1])
        elif stored := _STORE.match(text):
            block.accesses.append(Access(stored[2], True, place))
            self._escaped.update(re.findall(_VALUE, text[: stored.start(2)]))
            if stored[2] == _EXIT_SLOT:
                block.sets_exit = text.split()[2].rstrip(",")
            elif stored[2] in self._constant and not re.search(rf" {_VALUE}, ", text[: stored.start(2)]):
                self._escaped.add(stored[2])
        else:
            self._escaped.update(re.findall(_VALUE, text))
            if " = phi i1 " in text:
                self._choices[text.split()[0]] = re.findall(r"\[ (true|false), %([\w.$-]+) \]", text)
            elif targets := re.findall(r"label %([\w.$-]+)", text):
                self._branch(text, targets, block)
            block.end = place or block.end

    def _branch(self, text: str, targets: list[str], block: Block) -> None:
        block.successors = targets
        tested = text.split()[2].rstrip(",") if text.startswith(("br i1", "switch")) else ""
        if tested in self._exit_values:
            block.exits = dict(re.findall(r"i32 (\d+), label %([\w.$-]+)", text))
        elif tested in ("true", "false"):
            block.successors = [targets[tested == "false"]]
        elif tested in self._choices:
            block.decided = {source: targets[value == "false"] for value, source in self._choices[tested]}

    def pairs(self) -> Iterator[tuple[Local, Place | None, Place | None]]:
        """Each local with the places of a store and of a load that it reaches. None is its declaration."""
        for label, block in list(self.blocks.items()):
            for index, store in enumerate(block.accesses):
                if store.stores and store.slot in self.locals:
                    for load in self._reached(store.slot, label, index + 1):
                        yield self.locals[store.slot], store.place, load

    def _reached(self, slot: str, label: str, index: int) -> Iterator[Place | None]:
        pending: list[tuple[str, int, str | None, str | None]] = [(label, index, None, None)]
        seen = set(pending)
        while pending:
            label, index, only, way_out = pending.pop()
            block = self.blocks[label]
            for access in block.accesses[index:]:
                if access.slot == slot:
                    if access.stores:
                        break
                    yield access.place
            else:
                way_out = block.sets_exit or way_out
                if block.exits and way_out:
                    only = block.exits.get(way_out, block.successors[0])
                for successor in [only] if only else block.successors:
                    state = (successor, 0, self.blocks[successor].decided.get(label), way_out)
                    if state not in seen:
                        seen.add(state)
                        pending.append(state)
