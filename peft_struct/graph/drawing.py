"""From a source file to its graph as JSON, DOT or HTML."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from peft_struct.analysis import (
    LANGUAGES,
    MAX_SOURCE_BYTES,
    decode_source,
    language_of_file,
    resolve_language,
)
from peft_struct.errors import InputError
from peft_struct.graph.code_graph import EDGE_KINDS, build_graph
from peft_struct.graph.dot import to_dot
from peft_struct.graph.page import to_html

FORMATS = ("json", "dot", "html")


def _read(path: Path) -> bytes:
    if path == Path("-"):
        source = sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1)
    else:
        with path.open("rb") as file:
            source = file.read(MAX_SOURCE_BYTES + 1)
    if len(source) > MAX_SOURCE_BYTES:
        raise InputError(f"larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    return source


def draw_file(
    path: str | Path, format: str = "json", *, language: str | None = None, edges: Sequence[str] = EDGE_KINDS
) -> str:
    """The graph of the file at `path`, or of standard input for `-`, with only the kinds in `edges`."""
    path = Path(path)
    name = "stdin" if path == Path("-") else path
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if unknown := [kind for kind in edges if kind not in EDGE_KINDS]:
        raise InputError(f"unknown edge kind {unknown[0]!r}; choose from {', '.join(EDGE_KINDS)}")
    language = resolve_language(language) if language else language_of_file(path)
    if language is None:
        raise InputError(
            f"{name}: its name shows no language; pass --language, one of {', '.join(LANGUAGES)}"
        )
    try:
        graph = build_graph(decode_source(_read(path), language), language)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    graph = replace(graph, edges={kind: pairs for kind, pairs in graph.edges.items() if kind in edges})
    if format == "html":
        return to_html(graph, Path(name).name)
    return to_dot(graph) if format == "dot" else json.dumps(graph.to_dict()) + "\n"
