"""Go that its grammar rejects."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Fix, Patch, hide, insert, matching, token_at

_BUILTIN_CALL = re.compile(rb"\b(new|make)\((?!(?:\*|\[\w*\]|map\[[\w.]+\]|chan )*+[A-Za-z_][\w.]*[,)])")
_GENERIC_METHOD = rb"(?m)^func[ \t]*\([^()\n]*\)[ \t]*\w+(\[[^()\n]*\])\("
_GROUP_ON_ONE_LINE = re.compile(rb"\b(?:const|var) *\((?:[^()\n]|\([^()\n]*\))*+\)")


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    # The grammar wants a type here, but `new` also takes a value, and either name may be the user's own.
    for call in _BUILTIN_CALL.finditer(text):
        name = token_at(root, call.start())
        if name.byte_range == call.span(1) and name.parent and name.parent.has_error:
            yield [Patch(*call.span(1), b"function")]
    yield from matching(text, {_GENERIC_METHOD: hide})
    for group in _GROUP_ON_ONE_LINE.finditer(text):
        if not group[0][:-1].rstrip().endswith((b";", b"(")):
            yield [insert(group.end() - 1, b";")]
