"""Where one name can take another's place in a language, for renaming and for variable misuse."""

from collections.abc import Callable
from dataclasses import dataclass

from peft_struct.analysis.syntax import SyntaxTree


@dataclass(frozen=True)
class Naming:
    renamable: frozenset[str] = frozenset({"identifier"})
    """Kinds of leaf that name a local and nothing more."""
    unrenamable_under: frozenset[str] = frozenset()
    """Under these, a local's name also names a module, a keyword argument or a member."""
    replaceable: frozenset[str] = frozenset({"identifier"})
    """Kinds of use for which another variable can stand."""
    irreplaceable_under: frozenset[str] = frozenset()
    """Under these, another variable would also rename a member, or change what a closure sees."""
    is_pinned: Callable[[SyntaxTree, int], bool] = lambda tree, leaf: False
    """Whether, for another reason, a local cannot be renamed at this leaf."""
    not_values: frozenset[str] = frozenset()
    """Kinds, besides functions, classes and imports, that declare a name which holds no data."""
    sigil: str = ""
    """What the name of every local begins with."""
    field_sigil: str | None = None
    """What the name of every field begins with."""
    constants: frozenset[str] = frozenset()
    """Kinds of name that the analysis binds only where it sees their declaration."""
    packages: frozenset[str] = frozenset()
    """The usual first parts of a package's name."""
    members: frozenset[str] = frozenset()
    """Kinds that declare a field."""
    is_static: Callable[[SyntaxTree, int], bool] = lambda tree, declaration: False
    """Whether a method or one of the `members` belongs to no object."""


def has_static_modifier(tree: SyntaxTree, declaration: int) -> bool:
    modifiers = tree.find_all(declaration, "modifiers", "modifier")
    return any(word in ("static", "const") for each in modifiers for word in tree.text(each).split())
