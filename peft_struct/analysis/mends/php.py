"""PHP that its grammar rejects."""

from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Change, Fix, append, matching, read_as

# In a string or a comment, these make no difference to the tree.
_REJECTED: dict[bytes, Change] = {
    rb"(?i)\([ \t]*(void)[ \t]*\)": read_as(b"bool"),
    # It takes the arguments that any other function does.
    rb"(?i)(?<![\w$])(exit)\s*\(": read_as(b"stop"),
    rb"(<\?=)(?:[^?;,()]|\([^?;()]*\))*+,": append(b" echo "),
}


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    return matching(text, _REJECTED)
