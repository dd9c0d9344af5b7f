"""Class labels, however they are spelled."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from peft_struct.errors import InputError

MAX_LABELS = 1000
_TRUTH = {"0": 0, "false": 0, "no": 0, "f": 0, "n": 0, "1": 1, "true": 1, "yes": 1, "t": 1, "y": 1}
_NEGATIVE = re.compile(
    r"(not?|non) .*|non.+|neg(ative)?|clean|safe|secure|benign|ok|good|correct|fixed|different|distinct"
)
_POSITIVE = re.compile(r"pos(itive)?|bug(gy)?|defect(ive)?|vulnerable|insecure|unsafe|clone|duplicate|same")


def _spelling(value: object) -> str:
    text = str(value).strip().casefold()
    # A spreadsheet or data frame writes the label 1 as 1.0 once its column has a gap.
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", text):
        return whole[1]
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text)


def is_truth_value(value: object) -> bool:
    return _spelling(value) in _TRUTH


def _polarity(spelling: str) -> int | None:
    if _NEGATIVE.fullmatch(spelling):
        return 0
    return 1 if _POSITIVE.fullmatch(spelling) else _TRUTH.get(spelling)


def parse_label(value: object, labels: Sequence[str], where: str) -> int:
    """The index in `labels` of a label given by name or by index, or as yes or no when there are two.

    `where` starts the message for any other value, and should name the file and line.
    """
    spelling = _spelling(value)
    names = [_spelling(label) for label in labels]
    if spelling in names:
        return names.index(spelling)
    # With classes named 1 and 2, a 0 is a mistake rather than an index.
    if all(name in _TRUTH or not name.lstrip("-").isdecimal() for name in names):
        if len(names) == 2:
            # By meaning where both names have one, since the user may have put `0` or `clean` second.
            poles, polarity = [_polarity(name) for name in names], _polarity(spelling)
            is_index = spelling.isdecimal() and not _TRUTH.keys() & names
            if set(poles) == {0, 1} and polarity is not None and not is_index:
                return poles.index(polarity)
            if spelling in _TRUTH:
                return _TRUTH[spelling]
        if spelling in map(str, range(len(names))):
            return int(spelling)
    raise InputError(f"{where}: the label {str(value)[:40]!r} is not one of {', '.join(labels[:20])}")


def infer_labels(values: Iterable[str], where: str) -> tuple[str, ...]:
    """The classes among `values`, in a fixed order.

    Of two, the positive comes second: the one that its name shows to be so, or else the rarer.
    """
    written: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for value in values:
        spelling = _spelling(value)
        written.setdefault(spelling, value.strip())
        counts[spelling] += 1
    if len(counts) > MAX_LABELS:
        raise InputError(f"{where}: {len(counts)} different labels, and the limit is {MAX_LABELS}")
    if {_TRUTH.get(spelling) for spelling in counts} == {0, 1}:
        written = {str(_TRUTH[spelling]): text for spelling, text in reversed(written.items())}
        return written["0"], written["1"]
    if len(counts) < 2:
        raise InputError(f"{where}: classification needs at least two different labels, found {len(counts)}")
    if all(re.fullmatch(r"-?\d{1,18}", spelling) for spelling in counts):
        order = sorted(counts, key=lambda spelling: (int(spelling), spelling))
    elif len(counts) == 2:
        rank = {0: 0, None: 1, 1: 2}
        order = sorted(counts, key=lambda spelling: (rank[_polarity(spelling)], -counts[spelling], spelling))
    else:
        order = sorted(counts)
    return tuple(written[spelling] for spelling in order)
