"""PHP."""

import re

import tree_sitter_php

from peft_struct.analysis.grammar import BARE, Grammar, Wrapper

_TAG = re.compile(rb"<\?(?:php|=|\s)", re.IGNORECASE)
_UNTAGGED = ((b"<?php\n", b""), (b"<?php class W {\n", b"\n}"))


def _wrappers(source: bytes) -> tuple[Wrapper, ...]:
    # Text before the first tag is HTML to the grammar, so untagged code would parse without an error.
    if not _TAG.search(source):
        return _UNTAGGED
    return (BARE,) if source.lstrip().startswith((b"<", b"#!")) else (*_UNTAGGED, BARE)


GRAMMAR = Grammar(
    tree_sitter_php.language_php,
    extensions=(".php", ".phtml"),
    identifiers=frozenset({"name", "variable_name"}),
    atoms=frozenset({"variable_name"}),
    wrappers=_wrappers,
)
