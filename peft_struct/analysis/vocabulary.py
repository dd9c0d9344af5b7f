"""A language's keywords, and what its kinds of node mean to code that spells a tree out, as CAPS does."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class Vocabulary:
    """A language lists only its own kinds. Those that grammars share are in CAPS's `targets/kinds.py`."""

    keywords: frozenset[str] = frozenset()
    """The words that CodeBLEU weights."""
    literals: Mapping[str, str] = field(default_factory=dict)
    """The sort of each literal. It is one token, whatever its children, but for interpolated code."""
    literal_text: frozenset[str] = frozenset()
    """The children of a literal that are its text. Any other named child is interpolated code."""
    formats: frozenset[str] = frozenset()
    """The `:.2f` of an interpolation, for most of which the grammars have no leaf."""
    markup: frozenset[str] = frozenset()
    """Between their children, a line break is text, and no comment may be put there."""
    open_ended: frozenset[str] = frozenset()
    """Literals and markup that would take in a comment which follows them on their last line."""
    punctuation: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()
    """Under these parents, the marks `:`, `.`, `...` and `@` are operators."""
    bracketing: frozenset[str] = frozenset()
    """Under these, no mark is an operator."""
    names: frozenset[str] = frozenset()
    """Names, besides the grammar's `identifiers`."""
    value_names: frozenset[str] = frozenset()
    """Names that may be variables although nothing in the code at hand declares them."""
    name_holders: frozenset[str] = frozenset()
    """Under these, such a name is no variable."""
    types: frozenset[str] = frozenset()
    """Kinds that spell a data type, besides those that end in `_type`."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The word that the languages share for a kind, such as `CALL`."""
    wrappers: frozenset[str] = frozenset()
    """These stand for their one child, where they have only one."""
    groups: frozenset[str] = frozenset()
    """These stand for all their children."""
    clauses: frozenset[str] = frozenset()
    """These follow their statement's header with no block around them."""
    implied: frozenset[str] = frozenset()
    """Keywords that say no more than the name of their unit."""

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        """Both together. Where they give a kind two meanings, `other` holds."""
        names = [each.name for each in fields(self)]
        return Vocabulary(**{name: getattr(self, name) | getattr(other, name) for name in names})


def grouped(groups: Mapping[str, str]) -> dict[str, str]:
    """From each name's kinds, each kind's name."""
    return {kind: name for name, kinds in groups.items() for kind in kinds.split()}
