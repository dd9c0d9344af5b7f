"""Any text as tokens, a name as its parts, and two texts side by side. None of it needs a language."""

import re
from functools import lru_cache
from itertools import count

TOKEN = re.compile(r"\w+|\S")
PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
# The rest of a longer input is neither indexed nor compared. It is far past what the models read.
MOST_CHARACTERS = 8000


def tokens_of(text: str) -> list[str]:
    return TOKEN.findall(text, 0, MOST_CHARACTERS)


def is_word(token: str) -> bool:
    return len(token) > 1 or token.isalnum() or token == "_"


@lru_cache(2**16)
def parts_of(word: str) -> tuple[str, ...]:
    """`getHTTP_port2` has get, http, port and 2. A token with no letter or digit is its own part."""
    return tuple(part.lower() for part in PART.findall(word)) or (word,)


def blind_to_names(old: list[str], new: list[str]) -> tuple[list[int], list[int]]:
    """Both lists of tokens as numbers, with one number for all the words that only one of them has."""
    in_old, in_new = {*old}, {*new}
    numbers = dict(zip(in_old | in_new, count(1)))
    numbers |= dict.fromkeys(filter(is_word, in_old ^ in_new), 0)
    return [*map(numbers.__getitem__, old)], [*map(numbers.__getitem__, new)]
