"""How a language writes a function's documentation, so that any text stays text in it."""

import re
import textwrap
from dataclasses import dataclass

_WIDTH, _NARROWEST = 100, 40


@dataclass(frozen=True)
class DocForm:
    """Several lines each follow `prefix`, between a line for `opening` and one for `closing`, if any.

    Attributes:
        escapes: Patterns and what replaces them, in order.
        one_line: How a short text is written, with `{}` for it.
        is_inside: It is the body's first statement, and its text starts on the line of `opening`.
    """

    opening: str
    prefix: str
    closing: str
    escapes: tuple[tuple[str, str], ...] = ()
    one_line: str | None = None
    is_inside: bool = False

    def lines(self, text: str, margin: int) -> list[str]:
        """A blank text has no lines. `margin` is the width of the indentation that they will get."""
        text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
        for pattern, replacement in self.escapes:
            text = re.sub(pattern, replacement, text)
        width = max(_NARROWEST, _WIDTH - margin - len(self.one_line or self.prefix))
        wrapped = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        if len(wrapped) < 2 and (self.one_line or not wrapped):
            return [str(self.one_line).format(line) for line in wrapped]
        if self.is_inside:
            return [self.opening + wrapped[0], *wrapped[1:], self.closing]
        return list(filter(None, [self.opening, *(self.prefix + line for line in wrapped), self.closing]))


def block_comment(*escapes: tuple[str, str]) -> DocForm:
    """The form of Javadoc and its like. `escapes` must see to `*/`."""
    return DocForm("/**", " * ", " */", escapes, "/** {} */")


MARKUP = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"))
# A tag would be read by compilers and bundlers.
SLASHES_AND_TAGS = ((r"\*/", r"*\\/"), (r"/\*", r"/\\*"), ("@", r"\\@"))
