"""A neighbour's answer, changed as its input would have to change to become another input."""

import sys
from contextlib import suppress
from functools import cached_property

from rapidfuzz.distance import Indel, Levenshtein

from peft_struct.analysis import analyze, parse
from peft_struct.analysis.local_variables import local_variables
from peft_struct.errors import InputError
from peft_struct.retrieval.renaming import Renaming, respelt
from peft_struct.retrieval.words import MOST_CHARACTERS, TOKEN, blind_to_names, is_word, parts_of

Edit = tuple[int, int, int, int]  # the old tokens from and up to, then the new ones


class Text:
    """The tokens of a text's first `most` characters. `gaps` has the white space around them."""

    def __init__(self, text: str, language: str | None, most: int = MOST_CHARACTERS) -> None:
        self._text, self._language = text, language
        self.tokens: list[str] = TOKEN.findall(text, 0, most)
        self._most = most

    @cached_property
    def gaps(self) -> list[str]:
        return TOKEN.split(self._text[: self._most])

    def between(self, first: int, stop: int) -> str:
        """The text of these tokens, without the white space around it."""
        return "".join(map(str.__add__, self.gaps[first:stop], self.tokens[first:stop])).lstrip()

    def local_tokens(self) -> set[int]:
        """Those that name a parameter or a local variable."""
        with suppress(InputError):  # past the parser's limits
            if self._language:
                analysis = analyze(parse(self._text, self._language))
                ends = {
                    analysis.tree.ends[leaf] for own in local_variables(analysis).values() for leaf in own
                }
                found, end = set(), 0
                for at, (gap, token) in enumerate(zip(self.gaps, self.tokens, strict=False)):
                    if (end := end + len((gap + token).encode())) in ends:
                        found.add(at)
                return found
        return set()


def carry(old: Text, new: Text, answer: str, language: str | None, scopes: bool = True) -> str:
    """`answer`, which is that of the input `old`, with the names and the edits that make `old` into `new`.

    An answer in a `language` gets both. Prose gets the names, and only if the inputs differ in nothing else.
    `scopes` tells local variables from other names, which takes several times as long as all the rest.
    """
    pairs, edits = _differences(old.tokens, new.tokens)
    if edits and not language:
        return answer
    text = Text(answer, language, sys.maxsize)
    links = _links(old.tokens, text.tokens) if language else {}
    names = [(at, old.tokens[at], name) for at, name in pairs.items() if is_word(name)]
    if not language:  # a variable called `a` is not the article
        names = [each for each in names if len(each[1]) > 2 and each[1].lower() not in _common_words()]
    olds, owns = (old.local_tokens(), text.local_tokens()) if scopes and language else (set(), set())
    rename = Renaming((before, after, at in olds and bool(owns)) for at, before, after in names)
    tokens = [rename(token, at in owns) if is_word(token) else token for at, token in enumerate(text.tokens)]
    for at, before, after in names:
        if at in links and (at - 1 in links or at + 1 in links) and (at in olds) == (links[at] in owns):
            tokens[links[at]] = respelt(text.tokens[links[at]], before, after)
    gaps = list(text.gaps)
    for edit in edits:
        _apply(edit, new, links, tokens, gaps)
    return "".join(map(str.__add__, gaps, [*tokens, ""]))


def _common_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # which takes a second to import

    return ENGLISH_STOP_WORDS


def _differences(old: list[str], new: list[str]) -> tuple[dict[int, str], list[Edit]]:
    """The new token in the place of each old one that is kept or renamed, and all other changes."""
    pairs: dict[int, str] = {}
    edits: list[Edit] = []
    for step in Levenshtein.opcodes(*blind_to_names(old, new)):
        first, stop, start, end = step.src_start, step.src_end, step.dest_start, step.dest_end
        if step.tag == "equal" or (
            step.tag == "replace" and all(map(is_word, old[first:stop] + new[start:end]))
        ):
            pairs.update(zip(range(first, stop), new[start:end], strict=True))
        elif edits and edits[-1][1::2] == (first, start):
            edits[-1] = edits[-1][0], stop, edits[-1][2], end
        else:
            edits.append((first, stop, start, end))
    return pairs, edits


def _links(source: list[str], answer: list[str]) -> dict[int, int]:
    """For each token of an input that its answer repeats, in any letter case, its place there."""
    blocks = Indel.editops([*map(parts_of, source)], [*map(parts_of, answer)]).as_matching_blocks()
    return {first + step: start + step for first, start, length in blocks for step in range(length)}


def _apply(edit: Edit, new: Text, links: dict[int, int], tokens: list[str], gaps: list[str]) -> None:
    """Make the edit in an answer's `tokens` and `gaps`, if the answer repeats the place that it changes."""
    first, stop, start, end = edit
    text, before, after = new.between(start, end), new.gaps[start], new.gaps[end]
    if stop > first:
        place = links.get(first, -1)
        if place >= 0 and all(links.get(at) == place + at - first for at in range(first, stop)):
            blanks = [""] * (stop - first - 1)
            tokens[place : place + stop - first] = text, *blanks
            lead = (before if start else gaps[place]) if text else ""
            gaps[place : place + stop - first + 1] = lead, *blanks, after
    elif first - 1 in links:
        tokens[links[first - 1]] += before + text
        gaps[links[first - 1] + 1] = after or gaps[links[first - 1] + 1] * (end == len(new.tokens))
    elif first in links:
        tokens[links[first]] = text + after + tokens[links[first]]
