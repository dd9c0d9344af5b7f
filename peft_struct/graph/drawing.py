"""From a source file to its graph as JSON, DOT or HTML."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from peft_struct.analysis import LANGUAGES, MAX_SOURCE_BYTES, language_of, resolve_language
from peft_struct.errors import InputError
from peft_struct.graph.code_graph import EDGE_KINDS, build_graph
from peft_struct.graph.dot import to_dot
from peft_struct.graph.page import to_html

FORMATS = ("json", "dot", "html")


def _read(path: Path) -> str:
    if path == Path("-"):
        source = sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1)
    else:
        with path.open("rb") as file:
            source = file.read(MAX_SOURCE_BYTES + 1)
    if len(source) > MAX_SOURCE_BYTES:
        raise InputError(f"larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
    try:
        # A byte-order mark and CRLF stay, so that the graph's offsets are the file's own.
        return source.decode("utf-8")
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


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
    language = resolve_language(language) if language else language_of(path)
    if language is None:
        raise InputError(
            f"{name}: its name shows no language; pass --language, one of {', '.join(LANGUAGES)}"
        )
    try:
        graph = build_graph(_read(path), language)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    graph = replace(graph, edges={kind: pairs for kind, pairs in graph.edges.items() if kind in edges})
    if format == "html":
        return to_html(graph, Path(name).name)
    return to_dot(graph) if format == "dot" else json.dumps(graph.to_dict()) + "\n"
