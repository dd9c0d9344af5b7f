"""Python's syntax from 3.13 on, and layout and format specifications that the grammar rejects."""

import re

_TOKEN = re.compile(
    rb"""(?s)('''|\"""|'|")(?:\\.|[^\\])*?(?:\1|\\?\Z)|\\\r?\n|#[^\r\n]*"""
    rb"|(?P<generic>\b(?:def|class|type)[ \t]+[\w\x80-\xff]+[ \t]*\[)"
    rb"|(?P<unpacking>\{\s*\*\*)"
    rb"|(?P<lazy>\blazy(?=[ \t]+(?:import|from)\b))"
    rb"|\bfor\b|(?<![=!<>])=(?!=)(?:\s*\*)?|[\[({})\]\r\n]"
)
_ALIGNED_AFTER_SIGN = re.compile(rb"\{[\w.]+:=")


def respell(source: bytes) -> tuple[bytes, list[tuple[int, int]]]:
    """The same code at the same offsets, and the comments that it no longer has."""
    text, comments = bytearray(source), []
    brackets: list[re.Match[bytes]] = []
    for match in _TOKEN.finditer(source):
        token, (start, end) = match[0], match.span()
        inside = brackets[-1].lastgroup if brackets else None
        if match[1]:
            # In `f"{a:=^9}"`, the `=` is part of the format.
            for field in _ALIGNED_AFTER_SIGN.finditer(source, start, end):
                text[field.end() - 1] = ord(">")
        elif token.startswith(b"#"):
            comments.append((start, end))
            text[start:end] = b" " * len(token)
        elif match["lazy"]:
            # Spaces in its place would indent the line, so it becomes a statement of its own.
            text[start : end + 1] = b"pass;"
        elif match.lastgroup or token in b"([{":
            brackets.append(match)
        elif token in b")]}":
            if not brackets:
                return source, []
            brackets.pop()
        elif token.startswith(b"="):
            if inside == "generic":  # a type parameter's default
                text[start:end] = b"|".ljust(end - start)
        elif token == b"for":
            if inside == "unpacking":  # `{**each for each in dicts}`
                text[brackets[-1].end() - 2 : brackets[-1].end()] = b"0:"
        elif brackets:
            # The grammar takes a line that is less indented for a block's end, even inside brackets.
            text[start:end] = b" " * len(token)
    # Where brackets do not match, the code is broken, and joining its lines would break more of it.
    return (source, []) if brackets else (bytes(text), comments)
