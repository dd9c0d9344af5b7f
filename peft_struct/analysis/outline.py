"""How a language writes its functions, for the code that mines and documents them."""

from collections.abc import Callable
from dataclasses import dataclass

from peft_struct.analysis.syntax import SyntaxTree


def name_field(tree: SyntaxTree, node: int) -> str:
    return tree.spelling(tree.child(node, "name"))


@dataclass(frozen=True)
class Docstrings:
    """For a language whose documentation is a string that stands as a statement."""

    statement: str
    strings: tuple[str, ...]
    blocks: tuple[str, ...]
    """The kinds that hold such statements."""
    filler: str
    """The statement that does nothing, for a block that has no other."""
    text: Callable[[str], str]
    """The prose of a string, from its source."""

    def is_bare_string(self, tree: SyntaxTree, node: int) -> bool:
        """Whether a statement is a docstring, or a string used as a comment."""
        if tree.kinds[node] != self.statement:
            return False
        children = tree.children(node)
        return len(children) == 1 and tree.kinds[children[0]] in self.strings


@dataclass(frozen=True)
class Outline:
    functions: frozenset[str]
    """Kinds that are a named function."""
    definition: Callable[[SyntaxTree, int], int | None] = lambda tree, node: None
    """For a function whose name or head is outside its own node, the node that holds both."""
    name: Callable[[SyntaxTree, int], str] = name_field
    """The name in a function, or in what `definition` gave."""
    unnamed: frozenset[str] = frozenset()
    """Kinds of code with variables that has no documentation to learn from, but can have a bug."""
    receivers: tuple[str, ...] = ()
    """The fields in which a function says what it belongs to."""
    owners: tuple[str, ...] = ("name",)
    """The fields that name what is around a function."""
    directives: tuple[str, ...] = ()
    """How the comments begin that speak of the line below them, so that documentation goes above them."""
    preamble: Callable[[SyntaxTree, int], list[int]] = lambda tree, node: []
    """The nodes between a function and its documentation, such as attributes, in source order."""
    documentation: Callable[[SyntaxTree, int, str], str] = lambda tree, node, comments: comments
    """Of the comments above a function, as they are written, what documents it."""
    docstrings: Docstrings | None = None
