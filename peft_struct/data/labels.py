"""Class labels. One is a class's name, its index or a truth value, and is never read by its meaning."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache

from peft_struct.errors import InputError

MAX_LABELS = 1000
_TRUTH = {"0": 0, "false": 0, "no": 0, "f": 0, "n": 0, "1": 1, "true": 1, "yes": 1, "t": 1, "y": 1}
# What data frames, spreadsheets and databases write for a gap. `none` is also a common name of a class.
_GAPS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-")
# A spelling is suspect beside a class that has this many times its rows.
_RARE = 10


@lru_cache(maxsize=4 * MAX_LABELS)
def _spelling(text: str) -> str:
    """A label without the differences of letter case, Unicode form and separator."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    # A spreadsheet or data frame writes the label 1 as 1.0 once its column has a gap.
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", text):
        return whole[1]
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text)


def is_truth_value(text: str) -> bool:
    return _spelling(text) in _TRUTH


def is_number(text: str) -> bool:
    return re.fullmatch(r"-?\d{1,18}", _spelling(text)) is not None


def is_missing(text: str, labels: Sequence[str] = ()) -> bool:
    """Whether a cell is empty or marks a gap, and is not the name of one of `labels`."""
    spelling = _spelling(text)
    return spelling in ("", "none", *_GAPS) and spelling not in map(_spelling, labels)


def parse_labels(labels: Sequence[str] | str | None) -> tuple[str, ...]:
    """The classes that a user names, as a list or joined by commas."""
    names = tuple(name.strip() for name in (labels.split(",") if isinstance(labels, str) else labels or ()))
    if labels and (not all(names) or len(set(map(_spelling, names))) < max(2, len(names))):
        raise InputError("labels: name at least two classes, each once")
    return names


def parse_label(value: object, labels: Sequence[str], where: str) -> int:
    """The index in `labels` of a label given by name or by index, or as yes or no when there are two.

    `where` starts the message for any other value, and should name the file and line.
    """
    spelling = _spelling(str(value))
    names = [_spelling(label) for label in labels]
    if spelling in names:
        return names.index(spelling)
    truths = [_TRUTH.get(name) for name in names]
    if truths in ([0, 1], [1, 0]):
        if spelling in _TRUTH:
            return truths.index(_TRUTH[spelling])
    elif not any(map(is_number, names)):  # with classes named 1 and 2, a 0 is a mistake and no index
        if spelling in map(str, range(len(names))):
            return int(spelling)
        if truths == [None, None] and spelling in _TRUTH:
            return _TRUTH[spelling]
    raise InputError(f"{where}: the label {str(value)[:40]!r} is not one of {', '.join(labels[:20])}")


def read_label(text: str, labels: Sequence[str], where: str) -> int | str:
    """A row's class, or the empty answer if its label is missing."""
    return "" if is_missing(text, labels) else parse_label(text, labels, where)


def infer_labels(cells: Iterable[tuple[str, str]], name: str) -> tuple[str, ...]:
    """The classes among `cells`, each a place and a label, in a fixed order. `name` is their file's.

    Of two, the positive comes second: true, the higher number, or else the rarer.
    """
    first: dict[str, tuple[str, str]] = {}
    counts: Counter[str] = Counter()
    for where, text in cells:
        first.setdefault(_spelling(text), (where, text.strip()))
        counts[_spelling(text)] += 1
    del counts[""]
    if all(is_missing(spelling) or is_truth_value(spelling) or is_number(spelling) for spelling in counts):
        counts = Counter({spelling: rows for spelling, rows in counts.items() if not is_missing(spelling)})
    if len(counts) > MAX_LABELS:
        raise InputError(f"{name}: {len(counts)} different labels, and the limit is {MAX_LABELS}")
    # Beside each other, N and F, or T and Y, are no spellings of one value.
    if {_TRUTH.get(each) for each in counts} == {0, 1} and not any(
        {*pair} <= {*counts} for pair in ("nf", "ty")
    ):
        written = {_TRUTH[spelling]: first[spelling][1] for spelling in reversed(counts)}
        return written[0], written[1]
    if len(counts) < 2:
        raise InputError(f"{name}: classification needs at least two different labels, found {len(counts)}")
    for spelling in sorted(counts, key=counts.__getitem__):
        if doubt := _doubt(spelling, counts):
            where, text = first[spelling]
            others = ", ".join(
                first[other][1][:40] for other, _ in counts.most_common(8) if other != spelling
            )
            raise InputError(
                f"{where}: the label {text[:40]!r} {doubt}, beside {others}; "
                "correct it, or name every class with --labels"
            )
    if all(map(is_number, counts)):
        order = sorted(counts, key=lambda spelling: (int(spelling), spelling))
    else:
        order = sorted(counts, key=lambda spelling: (-counts[spelling] if len(counts) == 2 else 0, spelling))
    return tuple(first[spelling][1] for spelling in order)


def _doubt(spelling: str, counts: Mapping[str, int]) -> str | None:
    """Why `spelling` may be no class of its own."""
    others = {other: rows for other, rows in counts.items() if other != spelling}
    if spelling in _GAPS:
        return "could be a class or a missing value"
    if _bare(spelling) in map(_bare, others):
        return "differs from another only in punctuation"
    if len(others) < 2:
        return None
    coded = [other for other in others if is_truth_value(other) or is_number(other)]
    mostly_coded = len(coded) > 1 and 2 * sum(others[other] for other in coded) > sum(counts.values())
    if mostly_coded and not (is_truth_value(spelling) or is_number(spelling)):
        return "is neither a number nor a truth value"
    common = [other for other, rows in others.items() if rows >= _RARE * counts[spelling]]
    if counts[spelling] == 1 and len(common) == len(others):
        return "stands in one row alone"
    alike = [other for other in common if other.isalpha() and abs(len(other) - len(spelling)) < 2]
    return "looks like a misspelling" if get_close_matches(spelling, alike, 1, 0.8) else None


def _bare(spelling: str) -> str:
    return spelling.lstrip("'\"").rstrip(".,;:!?'\"").replace(" ", "")
