"""What becomes of each name, learnt from pairs of old and new names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product, takewhile

from peft_struct.retrieval.words import PART, parts_of

_FEWEST_PARTS = 2  # of a name that is replaced inside a longer one. One part, such as `get`, is too common.
_MOST_PARTS = 16  # a longer word is data, such as a hash
_PIECE_VOTE = 0.4  # so that a whole name outvotes two pieces


class Renaming:
    """`pairs` has an old name, the new one in its place, and whether the old one is a local variable."""

    def __init__(self, pairs: Iterable[tuple[str, str, bool]]) -> None:
        votes: dict[tuple[bool, tuple[str, ...]], Counter[tuple[str, str]]] = defaultdict(Counter)
        for old, new, is_local in pairs:
            votes[is_local, parts_of(old)][old, new] += 1
            for piece, other in () if is_local or old == new else _pieces(old, new):
                votes[False, parts_of(piece)][piece, other] += _PIECE_VOTE  # type: ignore[assignment]
        self._rules = {key: max(own, key=own.__getitem__) for key, own in votes.items()}

    def __call__(self, name: str, is_local: bool) -> str:
        """A local variable's new name never goes to a member that is spelt as it was."""
        parts = parts_of(name)
        if rule := self._rules.get((is_local, parts)) or self._rules.get((False, parts)):
            return respelt(name, *rule)
        if is_local or len(parts) > _MOST_PARTS:
            return name
        for length in range(len(parts) - 1, _FEWEST_PARTS - 1, -1):
            for first in range(len(parts) - length + 1):
                if rule := self._rules.get((False, parts[first : first + length])):
                    found = list(PART.finditer(name))
                    start, end = found[first].start(), found[first + length - 1].end()
                    return name[:start] + respelt(name[start:end], *rule) + name[end:]
        return name


def _pieces(old: str, new: str) -> Iterator[tuple[str, str]]:
    """The two names less some of the parts with which both begin or end."""
    before, after = (list(PART.finditer(name)) for name in (old, new))
    starts, ends = (
        sum(takewhile(bool, map(str.__eq__, parts_of(old)[::step], parts_of(new)[::step])))
        for step in (1, -1)
    )
    for first, last in product(range(min(starts, 4) + 1), range(min(ends, 4) + 1)):
        if 0 < first + last < min(len(before), len(after)):
            yield (
                old[before[first].start() : before[-1 - last].end()],
                new[after[first].start() : after[-1 - last].end()],
            )


def respelt(seen: str, old: str, new: str) -> str:
    """`new`, spelt as `seen` spells `old`: with `_size`, `size` and `count`, it is `_count`."""
    if old == new or seen == old:
        return seen if old == new else new
    core, old, new = (name.strip("_") or name for name in (seen, old, new))
    if core == old:
        spelt = new
    elif core[1:] == old[1:]:
        spelt = (new[0].upper() if core[0].isupper() else new[0].lower()) + new[1:]
    elif core.isupper() or "_" in core:
        spelt = "_".join(part.upper() if core.isupper() else part for part in parts_of(new))
    else:
        spelt = "".join(map(str.capitalize, parts_of(new)))
        spelt = spelt if core[0].isupper() else spelt[0].lower() + spelt[1:]
    return seen.replace(core, spelt, 1)
