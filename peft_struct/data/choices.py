"""What a model may choose from in one function, and the synthetic bugs that are made of those choices."""

import random
from functools import cached_property

import numpy as np
from rapidfuzz import fuzz, process

from peft_struct.analysis import analyze, parse
from peft_struct.analysis.fields import Fields
from peft_struct.analysis.substitutes import Use, substitutes

MAX_CHARS = 50_000  # a longer function is not checked
Bug = tuple[int, str]  # the character at which the wrong name starts, and the right name

_DRAWS = 8
_SIMILAR = 0.6
# The shares of each kind of bug, among the kinds that a function allows.
_KINDS = {"type": 0.4, "name": 0.25, "argument": 0.15, "any": 0.2}
_MENTIONED = 0.85  # how often the wrong name is one that the function has anyway, where there is such a one


def fields_text(fields: Fields) -> str:
    """As a row holds them: a line each, with a tab before the type."""
    return "\n".join(f"{name}\t{' '.join((kind or '').split())}" for name, kind in fields.items())


class Choices:
    """The pairs of a use in `code` and another variable. `fields` is from `fields_text`."""

    def __init__(self, code: str, language: str, fields: str = "") -> None:
        self.code, self.tree = code, parse(code if len(code) <= MAX_CHARS else "", language)
        self._fields = fields
        known = (line.partition("\t") for line in fields.split("\n") if line)
        self.names, self.uses = substitutes(
            analyze(self.tree), {name: kind or None for name, _, kind in known}
        )

    def start(self, use: Use) -> int:
        """Its first character in `code`."""
        byte = self.tree.starts[use.leaf]
        return byte if self.code.isascii() else len(self.tree.source[:byte].decode())

    def find(self, bug: Bug) -> tuple[int, int] | None:
        """The places in `uses` and `names` of the choice that repairs `bug`, if it is one."""
        pairs = (
            (at, other)
            for at, use in enumerate(self.uses)
            if self.start(use) == bug[0]
            for other in use.others
        )
        return next((pair for pair in pairs if self.names[pair[1]].text == bug[1]), None)

    @cached_property
    def likeness(self) -> np.ndarray:
        """(names, names): how alike two are spelt, from 0 to 1."""
        texts = [name.text.lower() for name in self.names]
        return process.cdist(texts, texts, scorer=fuzz.ratio) / 100

    @cached_property
    def agreement(self) -> np.ndarray:
        """(names, names): 1 where two have the same type, -1 where they differ, and 0 if one is unknown."""
        types = np.array([name.type or "" for name in self.names])
        return np.where(types[:, None] == types, 1, -1) * np.outer(types != "", types != "")

    def with_bug(self, generator: random.Random) -> tuple[str, Bug] | None:
        """The code with one use replaced, most often plausibly, or None if it allows no bug."""
        pairs = [(use, other) for use in self.uses for other in use.others]
        for _ in range(_DRAWS if pairs and not self.tree.partial else 0):
            code, bug = self._draw(pairs, generator)
            # A swap can take the last mention of an inherited field, or make a name read as a class's.
            if Choices(code, self.tree.language, self._fields).find(bug):
                return code, bug
        return None

    def _draw(self, pairs: list[tuple[Use, int]], generator: random.Random) -> tuple[str, Bug]:
        if generator.random() < _MENTIONED:
            pairs = [(use, other) for use, other in pairs if self.names[other].leaves] or pairs
        lists = {use.leaf: self._argument_list(use) for use in self.uses}
        arguments = {(lists[use.leaf], use.own) for use in self.uses if lists[use.leaf]}
        by_kind = {
            "type": [(use, other) for use, other in pairs if self.agreement[use.own, other] > 0],
            "name": [(use, other) for use, other in pairs if self.likeness[use.own, other] >= _SIMILAR],
            "argument": [(use, other) for use, other in pairs if (lists[use.leaf], other) in arguments],
            "any": pairs,
        }
        kinds = [kind for kind in _KINDS if by_kind[kind]]
        [kind] = generator.choices(kinds, [_KINDS[each] for each in kinds])
        leaf = generator.choice(sorted({use.leaf for use, _ in by_kind[kind]}))
        use, other = generator.choice([pair for pair in by_kind[kind] if pair[0].leaf == leaf])
        start, right = self.start(use), self.names[use.own].text
        return self.code[:start] + self.names[other].text + self.code[start + len(right) :], (start, right)

    def _argument_list(self, use: Use) -> int | None:
        tree = self.tree
        parent = tree.parents[use.leaf]
        parent = tree.parents[parent] if tree.kinds[parent].endswith("argument") else parent
        return parent if tree.kinds[parent] in ("arguments", "argument_list") else None

    def by_rule(self) -> tuple[int, str, bool] | tuple[()]:
        """The likeliest bug without a model, and whether its repair is a local that nothing reads."""

        def is_unread(other: int) -> bool:
            return not (self.names[other].reads or self.names[other].is_field)

        def merit(pair: tuple[Use, int]) -> float:
            own, other = pair[0].own, pair[1]
            is_spare = self.names[own].reads > 1 or self.names[own].is_field
            return 3 * is_unread(other) + self.agreement[own, other] + is_spare + self.likeness[own, other]

        best = max(((use, other) for use in self.uses for other in use.others), key=merit, default=None)
        return (self.start(best[0]), self.names[best[1]].text, is_unread(best[1])) if best else ()
