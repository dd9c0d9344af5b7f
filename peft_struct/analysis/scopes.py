"""Scopes, variables, and the binding of each name in the source to its variable."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

END = sys.maxsize


@dataclass(eq=False, slots=True)
class Variable:
    name: str
    scope: int
    """The node of the block, function or class that the variable belongs to."""
    function: int = field(repr=False)
    """The number of the function whose calls each have their own copy; 0 is the top level."""
    type: str | None = None
    """The type that holds wherever the variable is used, if it was declared with one."""
    definitions: list[int] = field(default_factory=list)
    uses: list[int] = field(default_factory=list)


class Role(Enum):
    USE = auto()
    DEFINE = auto()
    MAY_DEFINE = auto()
    """A definition that earlier ones survive, such as a `ref` argument."""
    UNDEFINE = auto()
    MENTION = auto()
    """Neither read nor written, as in `global x`."""


class Value(NamedTuple):
    """What is known of the value that a definition stores."""

    reads: Sequence[Occurrence] = ()
    node: int | None = None
    """The expression, where the value is the whole of one."""
    type: str | None = None
    """The declared type."""
    items: Sequence[Value] = ()
    """For a tuple written out in place, its elements."""

    def typed(self, name: str | None) -> Value:
        return Value(self.reads, self.node, name or None, self.items)

    def element(self) -> Value:
        """Some part of this value."""
        return Value(self.reads)


UNKNOWN = Value()


@dataclass(eq=False, slots=True)
class Occurrence:
    leaf: int
    name: str
    role: Role
    scope: Scope
    value: Value = UNKNOWN
    variable: Variable | None = None
    declares: bool = False
    doubtful: bool = False
    """Whether the name, if nothing declares it, is a function, class or package and not a variable."""


class Window(NamedTuple):
    """The bytes of a scope in which a name stands for a variable."""

    name: str
    variable: Variable
    scope: Scope
    start: int = 0
    end: int = END
    public: bool = False
    """Whether it is seen even from opaque scopes."""


class ScopeKind(Enum):
    BLOCK = auto()
    FUNCTION = auto()
    CLASS = auto()


class Scope:
    """An `opaque` scope sees no local of those around it; the names of a `private` one are hidden from the
    functions inside it."""

    def __init__(
        self,
        node: int,
        parent: Scope | None,
        kind: ScopeKind,
        function: int,
        opaque: bool = False,
        private: bool = False,
    ) -> None:
        self.node = node
        self.parent = parent
        self.kind = kind
        self.function = function
        self.private = private
        self.names: dict[str, Variable] = {}
        self.windows: list[Window] = []
        self.occurrences: list[Occurrence] = []
        self.children: list[Scope] = []
        self.outer_names: frozenset[str] = frozenset()
        """Names that an assignment here does not make local."""
        self.depth: int = parent.depth + 1 if parent else 0
        self.barrier: int = parent.barrier if parent and not opaque else self.depth
        self.host: Scope = parent.host if parent and kind is ScopeKind.BLOCK else self
        """The nearest function or class."""
        self.owner: Scope = parent.owner if parent and kind is not ScopeKind.CLASS else self
        """The nearest class, or else the top level."""
        self.home: Scope = parent.home if parent and (parent.home.parent or function) else self.owner
        """Where undeclared names live: the outermost class that is in no function, or the top."""
        if parent:
            parent.children.append(self)

    def declare(
        self, name: str, start: int = 0, end: int = END, *, fresh: bool = False, public: bool = False
    ) -> Variable:
        """The variable of this name here, made if there is none yet or if `fresh`."""
        variable = None if fresh else self.names.get(name)
        if variable is None:
            variable = Variable(name, self.node, self.function)
            self.expose(name, variable, start, end, public)
        return variable

    def expose(
        self, name: str, variable: Variable, start: int = 0, end: int = END, public: bool = False
    ) -> None:
        self.names[name] = variable
        self.windows.append(Window(name, variable, self, start, end, public))

    def sees(self, window: Window, position: int) -> bool:
        return (
            window.start <= position < window.end
            and (window.scope.depth >= self.barrier or window.public)
            and (not window.scope.private or window.scope is self.host)
        )

    def visible(self, position: int) -> Iterator[Variable]:
        """The variables that can be named at a byte of this scope, innermost first."""
        shadowed = set()
        scope: Scope | None = self
        while scope:
            for window in reversed(scope.windows):
                if window.name not in shadowed and self.sees(window, position):
                    shadowed.add(window.name)
                    yield window.variable
            scope = scope.parent


def resolve_names(root: Scope, starts: Sequence[int], first_assignment_declares: bool) -> None:
    """Give each occurrence its variable. This waits for the whole tree, since declarations can be hoisted."""
    open_windows: defaultdict[str, list[Window]] = defaultdict(list)
    undeclared: dict[tuple[Scope, str], Variable] = {}

    def look_up(occurrence: Occurrence) -> Variable | None:
        for window in reversed(open_windows.get(occurrence.name, ())):
            if occurrence.scope.sees(window, starts[occurrence.leaf]):
                return window.variable
        return None

    pending = [(root, True)]
    while pending:
        scope, entering = pending.pop()
        if not entering:
            for window in scope.windows:
                open_windows[window.name].pop()
            continue
        for window in scope.windows:
            open_windows[window.name].append(window)
        unbound = [occurrence for occurrence in scope.occurrences if occurrence.variable is None]
        if first_assignment_declares:
            unbound.sort(key=lambda occurrence: (occurrence.leaf, occurrence.role is Role.USE))
        for occurrence in unbound:
            variable, name = look_up(occurrence), occurrence.name
            if variable is None and not occurrence.doubtful:
                if first_assignment_declares:
                    variable = scope.declare(name, starts[occurrence.leaf], fresh=True)
                    open_windows[name].append(scope.windows[-1])
                elif (variable := undeclared.get((scope.home, name))) is None:
                    variable = Variable(name, scope.home.node, scope.home.function)
                    undeclared[scope.home, name] = variable
            occurrence.variable = variable
        pending.append((scope, False))
        pending += [(child, True) for child in scope.children]
        # What is left is small, and is kept to answer `visible`.
        scope.occurrences, scope.children = [], []
