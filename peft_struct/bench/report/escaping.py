"""Keeping users' code, predictions and names as text in a terminal, in Markdown and in LaTeX."""

import re

# Terminal controls, the overrides that reorder text, and surrogates, which UTF-8 cannot hold.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= |-)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # which the `\\` before a row would take for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "²": "$^2$"}
)


def visible(text: str) -> str:
    """Spell out each control character, other than tabs and line ends, as Python would."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]} ... ({len(text) - limit:,} more characters)"


def markdown_text(text: str) -> str:
    """Make text fit on one line of Markdown, such as a table cell, and mean only itself."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(visible(text).split()))
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_block(text: str) -> str:
    """Fence text with more backticks than it holds in a row."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{visible(text)}\n{fence}"


def latex_text(text: str) -> str:
    """Make text mean only itself in LaTeX, on one line."""
    return " ".join(visible(text).split()).translate(_LATEX)
