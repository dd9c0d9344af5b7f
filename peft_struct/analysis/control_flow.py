"""The control-flow graph of one function, and the means to build it in source order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from peft_struct.analysis.scopes import Occurrence, Scope, Variable

# A `finally` is copied for each way out of its `try`, so that what enters by one way cannot leave by
# another. One with more blocks than this is shared instead: copies of copies would grow exponentially.
MAX_COPIED_BLOCKS = 200


class Call:
    """The event of handing control to code elsewhere, which may assign to shared variables."""


CALL = Call()


class Block:
    """Events that happen in order, with no way in or out between them.

    A block has two kinds of edge. Definitions travel along `successors`, which include every implicit
    exception. Control dependence follows `branches`, which hold only the decisions written in the source.
    """

    __slots__ = ("branches", "cleanups", "construct", "events", "index", "live", "successors")

    def __init__(self, cleanups: int) -> None:
        self.events: list[Occurrence | Scope | Function | Call] = []
        """A scope stands for entering it, and a function for creating it."""
        self.successors: list[Block] = []
        self.branches: list[Block] = []
        self.construct: int | None = None
        """The node that chooses among `branches`."""
        self.cleanups = cleanups
        """How many `finally` clauses are waiting to run here."""
        self.index = -1
        self.live = False
        """Whether it can be reached from the entry: an estimate, until the function is finished."""


class Breakable(NamedTuple):
    """A loop or a switch."""

    after: Block
    again: Block | None
    """Where `continue` goes: for a switch, that of the loop around it."""
    restart: Block | None = None


@dataclass
class Cleanup:
    """A `finally` clause whose `try` is being built."""

    node: int
    before: Block
    raised: Block
    outer_catcher: Block | None
    routes: dict[Block, Block] = field(default_factory=dict)
    """For each place that a jump out of the `try` is bound for, the block where it waits."""
    first: int = 0
    last: int = 0


class Function:
    def __init__(self, number: int, parent: Function | None) -> None:
        self.number = number
        self.depth: int = parent.depth + 1 if parent else 0
        self.captures_values = False
        """Whether it takes a copy of outer variables when it is created."""
        self.copies: Callable[[Variable], bool] | None = None
        """The outer variables of which it keeps a copy, so that neither side sees what the other assigns."""
        self.deferred = False
        """Whether it runs only when the function around it returns."""
        self.occurrences: list[Occurrence] = []
        self.reads: list[Occurrence] = []
        self.statements: list[tuple[int, Block]] = []
        self.blocks: list[Block] = []
        self.finished_cleanups: list[Cleanup] = []

        self.breakables: list[Breakable] = []
        self.loops: dict[int, Breakable] = {}
        self.labelled: dict[str, tuple[int | None, Block]] = {}
        """For each label, its statement and the block after it."""
        self.results: list[Block] = []
        """Where each open switch expression delivers its value."""
        self.retries: list[Block] = []
        self.dispatches: list[Block] = []
        """The branching block of each open switch whose labels may lie anywhere inside it."""
        self.catcher: Block | None = None
        """Where an exception goes next: a `catch` or a `finally`."""
        self.handler: Block | None = None
        """The nearest `catch`."""
        self.settled = False
        """Whether the catcher already has the definitions that hold now."""
        self._cleanups: list[Cleanup] = []
        self._labels: dict[object, Block] = {}

        self.exit = self.new_block()
        self.entry = self.block = self.new_block()
        """Holds hoisted definitions alone, so that they can be added at any time."""
        self.entry.live = True
        self.start(self.entry)
        self.enter(self.new_block())

    def new_block(self) -> Block:
        return Block(len(self._cleanups))

    def start(self, block: Block) -> Block:
        """Go on in `block`, with no edge from the current one."""
        block.index = len(self.blocks)
        self.blocks.append(block)
        self.block = block
        self.settled = False
        return block

    def link(self, target: Block, source: Block | None = None) -> None:
        source = source or self.block
        source.successors.append(target)
        source.branches.append(target)
        target.live |= source.live

    def enter(self, block: Block) -> Block:
        self.link(block)
        return self.start(block)

    def branch(self, construct: int, *targets: Block) -> None:
        self.block.construct = construct
        for target in targets:
            self.link(target)

    def jump(self, target: Block | None) -> None:
        """Leave for `target` through every `finally` in between. Broken code may have no target."""
        if target is not None:
            self.block.branches.append(target)
            target.live |= self.block.live
            self._route(self.block, target)
            self.start(self.new_block())

    def _route(self, source: Block, target: Block) -> None:
        if len(self._cleanups) > target.cleanups:
            target = self._cleanups[-1].routes.setdefault(target, self.new_block())
        source.successors.append(target)

    def label(self, name: object) -> Block:
        if name not in self._labels:
            self._labels[name] = Block(0)
        return self._labels[name]

    def enter_label(self, name: object) -> None:
        block = self.label(name)
        if block.index < 0:
            block.cleanups = len(self._cleanups)
            block.live = True
            self.enter(block)

    def may_raise(self) -> None:
        if self.catcher and not self.settled:
            self.block.successors.append(self.catcher)
            self.catcher.live |= self.block.live
            self.enter(self.new_block())
            self.settled = True

    def throw(self) -> None:
        if self.catcher:
            self.block.successors.append(self.catcher)
        self.block.branches.append(self.handler or self.exit)
        self.start(self.new_block())

    def call(self) -> None:
        self.block.events.append(CALL)
        self.may_raise()

    def open_cleanup(self, node: int) -> None:
        """Begin the code that a `finally` guards."""
        cleanup = Cleanup(node, self.block, self.new_block(), self.catcher)
        self.enter(self.new_block())
        self._cleanups.append(cleanup)
        self.catcher = cleanup.raised

    def begin_finally(self) -> Cleanup:
        cleanup = self._cleanups.pop()
        self.catcher = cleanup.outer_catcher
        cleanup.first = self.enter(self.new_block()).index
        self.finished_cleanups.append(cleanup)
        return cleanup

    def end_finally(self, cleanup: Cleanup) -> None:
        last, originals = self.block, self.blocks[cleanup.first :]
        cleanup.last = last.index
        for target, waiting in [*cleanup.routes.items(), (None, cleanup.raised)]:
            self.start(waiting)
            if target and target.cleanups > len(self._cleanups):
                # A forward `goto`, whose label turned out to be inside the `try`.
                waiting.successors.append(target)
                continue
            copies = self._copy(originals) if len(originals) <= MAX_COPIED_BLOCKS else originals
            waiting.successors.append(copies[0])
            if target:
                self._route(copies[-1], target)
            elif self.catcher:
                copies[-1].successors.append(self.catcher)
        self.block = last
        self.enter(self.new_block())

    def _copy(self, originals: list[Block]) -> list[Block]:
        copies = {original: self.start(self.new_block()) for original in originals}
        for original, copy in copies.items():
            copy.events = original.events
            copy.successors = [copies.get(successor, successor) for successor in original.successors]
        return list(copies.values())

    def finish(self) -> None:
        self.enter(self.exit)
        for block in self._labels.values():
            if block.index < 0:
                self.start(block)
        self._cut_off_dead_code()

    def _cut_off_dead_code(self) -> None:
        """Code that never runs keeps its own flow, but sends nothing into code that does."""
        for block in self.blocks:
            block.live = False
        live = [self.entry]
        self.entry.live = True
        for block in live:
            for successor in block.successors:
                if not successor.live:
                    successor.live = True
                    live.append(successor)
        # The copies of a `finally` share their events, and one may run where another does not.
        running = {id(block.events) for block in live} if self.finished_cleanups else set()
        for block in self.blocks:
            if not block.live:
                block.successors = [successor for successor in block.successors if not successor.live]
                if id(block.events) in running:
                    block.events = []
