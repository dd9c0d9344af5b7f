"""What the analysis needs to know of a language. docs/extending.md says how to add one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from peft_struct.analysis.scopes import Occurrence, Value, Variable
    from peft_struct.analysis.syntax import SyntaxTree
    from peft_struct.analysis.walker import Walker

# The work that a node stands for, in the order in which it runs: nodes to visit, and further steps.
# Handlers yield these to the walker and never call it, so no source is too deep for Python's stack.
Steps: TypeAlias = Iterable["Step"]
Step: TypeAlias = int | Steps | None
Handler: TypeAlias = "Callable[[Walker, int], Steps | None]"
Definer: TypeAlias = "Callable[[Walker, int, Value], object]"
TargetHandler: TypeAlias = "Callable[[Walker, int, Value, Definer], Steps | None]"
TypeReader: TypeAlias = "Callable[[SyntaxTree, int, Mapping[int, Variable]], str | None]"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def by_kind(table: Mapping[str, Any]) -> dict[str, Any]:
    """Spread a table whose keys each list several node kinds, or other words."""
    return {kind: entry for kinds, entry in table.items() for kind in kinds.split()}


@dataclass(frozen=True, eq=False)
class Rules:
    names: frozenset[str]
    """Kinds of leaf that may name a variable."""
    handlers: Mapping[str, Handler]
    """What each kind of node does. Any other kind runs its children from left to right."""
    targets: Mapping[str, TargetHandler]
    """How each kind of pattern hands a value on to the names in it."""
    literals: Mapping[str, str | TypeReader]
    """The type of each kind of expression whose type is evident."""
    containers: frozenset[str]
    """Kinds that hold statements without being one."""
    logic: frozenset[str]
    """Kinds that may be a short-circuit operator or a negation."""
    parentheses: frozenset[str] = words("parenthesized_expression")
    tuples: frozenset[str] = frozenset()
    """Kinds whose elements pair up with those of a pattern."""
    splats: frozenset[str] = frozenset()
    """Kinds that stand for any number of a tuple's or a pattern's elements."""
    other_names: frozenset[str] = frozenset()
    """Fields in which a name is a member, type or label, and not a variable."""
    doubtful: Callable[[SyntaxTree, int], bool] = field(
        default=lambda tree, leaf: tree.fields[leaf] == "function"
    )
    """Whether a name that nothing declares is a function, class or package."""
    locate: Callable[[Walker, Occurrence], None] | None = None
    """Declares the variable of a use or assignment, where the language needs no declaration."""
    own_field: tuple[str, str, str] | None = None
    """Where `this.x` and `x` are one variable: the kind of `this.x`, and the fields of `this` and `x`."""
    paths: Mapping[str, Callable[[Walker, int], int | None]] = field(default_factory=dict)
    """For other kinds that may be a variable and nothing more, as `A::x` is: the leaf that names it."""
    blank: str | None = None
    """A name that discards what is assigned to it."""
    static_types: bool = False
    annotations_hold: bool = False
    """Whether, in a language without `static_types`, a declared type outranks an evident one."""
    first_assignment_declares: bool = False
    bare_names_call: bool = False
    """Whether a name that is not a variable calls a method."""
    targets_first: bool = True
    """Whether `a[i] = v` evaluates `a` and `i` before `v`."""
