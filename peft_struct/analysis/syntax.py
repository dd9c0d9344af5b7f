"""A flat syntax tree, whose positions are all in the caller's own text."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


@dataclass(repr=False)
class SyntaxTree:
    """Nodes are numbered in preorder from the root, 0, and each per-node list is indexed by that number.

    Comments, and tokens that the parser made up to recover from an error, are not nodes.
    """

    language: str
    source: bytes
    partial: bool
    """Whether the parse had errors."""
    kinds: list[str] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    fields: list[str | None] = field(default_factory=list)
    """The grammar's name for each node's role in its parent, such as `condition`."""
    named: list[bool] = field(default_factory=list)
    """False for keywords and punctuation."""
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    child_lists: list[Sequence[int]] = field(default_factory=list)
    leaves: list[int] = field(default_factory=list)
    """The code's tokens, in source order."""
    comments: list[tuple[int, int]] = field(default_factory=list)
    """The start and end byte of each comment."""

    def __len__(self) -> int:
        return len(self.kinds)

    def __repr__(self) -> str:
        return f"SyntaxTree(language={self.language!r}, nodes={len(self)}, partial={self.partial})"

    def children(self, node: int) -> Sequence[int]:
        return self.child_lists[node]

    # The look-ups below take None for a node that broken code lacks, so that they can be chained.

    def child(self, node: int | None, role: str) -> int | None:
        """The first child whose field is `role`."""
        if node is not None:
            fields = self.fields
            for child in self.child_lists[node]:
                if fields[child] == role:
                    return child
        return None

    def find(self, node: int | None, *kinds: str) -> int | None:
        """The first child of one of these kinds. A keyword's kind is its own text."""
        if node is not None:
            for child in self.child_lists[node]:
                if self.kinds[child] in kinds:
                    return child
        return None

    def find_all(self, node: int | None, *kinds: str) -> list[int]:
        return (
            [] if node is None else [child for child in self.child_lists[node] if self.kinds[child] in kinds]
        )

    def parts(self, node: int | None, *roles: str | None) -> list[int]:
        """The children that are not keywords or punctuation; with `roles`, those in these fields."""
        if node is None:
            return []
        named, fields = self.named, self.fields
        if roles:
            return [child for child in self.child_lists[node] if named[child] and fields[child] in roles]
        return [child for child in self.child_lists[node] if named[child]]

    def operator(self, node: int) -> str:
        """The first keyword or punctuation among the children."""
        for child in self.child_lists[node]:
            if not self.named[child]:
                return self.kinds[child]
        return ""

    def kind(self, node: int | None) -> str:
        return "" if node is None else self.kinds[node]

    def of_kind(self, kind: str) -> list[int]:
        """All such nodes."""
        found = [-1]
        for _ in range(self.kinds.count(kind)):
            found.append(self.kinds.index(kind, found[-1] + 1))
        return found[1:]

    def subtree(self, node: int) -> range:
        """The node and all that is under it."""
        return range(node, bisect_left(self.starts, self.ends[node], node + 1))

    def earlier_siblings(self, node: int) -> Iterator[int]:
        """The nearest first."""
        siblings = self.child_lists[self.parents[node]]
        return (siblings[place] for place in reversed(range(bisect_left(siblings, node))))

    def spelling(self, node: int | None) -> str:
        """The node's text on one line."""
        return "" if node is None else " ".join(self.text(node).split())

    def text(self, node: int) -> str:
        return self.source[self.starts[node] : self.ends[node]].decode(errors="replace")
