"""Text files with one answer a line, alone or after its id: writing them, and reading them back."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from peft_struct.data.lines import iter_lines
from peft_struct.errors import InputError

# In code, `int<TAB>x;` is no id and text, so an id there must hold a digit.
CODE_ID = re.compile(r"(?=.*\d)[\w./:#-]+")
PROSE_ID = re.compile(r"\S+")
_ID_NAMES = {"id", "idx", "index", "id1", "id2"}
_ANSWER_NAMES = {"prediction", "reference", "label", "target"}
_NUMBER_AND_TAB = re.compile(r" *\d+ *\t")
_NUMBER_AND_OTHER = re.compile(r" *(\d+)[ ,;]")
# Unicode's pictures of control characters. Unlike backslashes, they leave the escapes in code as they are.
_PICTURES = {"\n": "␊", "\t": "␉"}
_ESCAPE = re.compile(r"[␊␉]|␛\{(0?[0-9a-f]{1,5}|10[0-9a-f]{4})\}")


class Answer(NamedTuple):
    """A row of either file. `key` is its id, its two ids for a pair of functions, or empty."""

    where: str
    key: tuple[str, ...]
    text: str


def answer_lines(answers: Iterable[str]) -> Iterator[str]:
    """One printable line for each answer, from which `read_answer_lines` gives the same text."""
    started = False
    for answer in answers:
        line = "".join(map(_escape, answer))
        if line and not started and (_NUMBER_AND_OTHER.match(line) or _header(line)):
            line = f"␛{{{ord(line[0]):x}}}{line[1:]}"  # so that it passes neither for an id nor for a header
        started = started or bool(line)
        yield line


def _escape(letter: str) -> str:
    plain = letter.isprintable() and letter not in "␊␉␛"
    return letter if plain else _PICTURES.get(letter, f"␛{{{ord(letter):x}}}")


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n\t"[found[0] == "␉"], text)


def _header(line: str) -> list[str]:
    """The names in a line that can only be a header, or else nothing."""
    names = [name.strip(' "').casefold() for name in re.split(r"[\t,;]", line.strip(" \t,;"))]
    known = names[0] in _ID_NAMES or ("\t" in line and not _ANSWER_NAMES.isdisjoint(names))
    return (
        names
        if known and len(names) > 1 and all(re.fullmatch(r"[^\W\d][\w ]*", name) for name in names)
        else []
    )


def has_header(path: Path) -> bool:
    return any(map(_header, islice((line for line in iter_lines(path) if line.strip()), 1)))


def read_answer_lines(
    path: Path, is_id: re.Pattern[str] | None, classes: Collection[str] = ()
) -> list[Answer]:
    """A file's rows. Blank lines are kept only where rows have no ids, and one may be an empty prediction.

    `is_id` is None for labels. A line that is one of `classes`, in lower case, is that label and has no id.
    """
    lines = [(f"{path}, line {number}", line) for number, line in enumerate(iter_lines(path), 1)]
    filled = [(where, line) for where, line in lines if line.strip()]
    if filled and (names := _header(filled[0][1])):
        if _ID_NAMES.issuperset(names[:-1]):
            del filled[0]
        else:
            raise InputError(
                f"{filled[0][0]}: a header with the columns {', '.join(names)}; "
                "name the file .tsv or .csv, so that it is read as a table"
            )
    if is_id is not None:
        answers = _keyed_texts(filled, is_id)
    else:
        bare = all(_unescape(line).strip().casefold() in classes for _, line in filled)
        answers = [] if bare else _keyed_labels(filled)
    answers = answers or [Answer(where, (), line.strip()) for where, line in lines]
    return [answer._replace(text=_unescape(answer.text)) for answer in answers]


def _keyed_labels(lines: list[tuple[str, str]]) -> list[Answer]:
    """The rows of a file with one or two ids before each label, or none if it has labels alone."""
    answers = []
    for where, line in lines:
        cells = line.replace('"', "").strip(" \t,;")
        # Spaces part cells only after a number, since a label may be `not clone`.
        *key, label = re.split(r"\s*\t\s*" if "\t" in cells else r"\s*[,;]\s*|(?<=\d) +", cells)
        answers.append(Answer(where, tuple(key), label))
    tabbed = any("\t" in line.strip() for _, line in lines)
    if not tabbed and len({answer.key for answer in answers}) < len(answers):
        return []  # ids would differ, so these are labels such as `2 stars`
    for answer in answers:
        if len(answer.key) != len(answers[0].key):
            raise InputError(
                f"{answer.where}: {len(answer.key) + 1} cells, "
                f"but the first row has {len(answers[0].key) + 1}"
            )
    return answers if answers and answers[0].key else []


def _keyed_texts(lines: list[tuple[str, str]], is_id: re.Pattern[str]) -> list[Answer]:
    """The rows of a file in `id<TAB>text` form, or none if the file is in another."""
    answers = []
    for where, line in lines:
        key, _, text = line.partition("\t")
        answers.append(Answer(where, (key.strip(),), text.strip()))
    ids = [answer.key[0] for answer in answers]
    numbered = sum(bool(_NUMBER_AND_TAB.match(line)) for _, line in lines)
    # An id alone on its line is an empty prediction whose tab an editor trimmed.
    if numbered and 2 * sum(map(str.isdecimal, ids)) > len(ids):
        for answer in answers:
            if not answer.key[0].isdecimal():
                raise InputError(f"{answer.where}: no id and tab at its start, as the other lines have")
        return answers
    if len(ids) > 1:
        if len(set(ids)) == len(ids) and all(map(is_id.fullmatch, ids)) and any(a.text for a in answers):
            return answers
        if len({match[1] for _, line in lines if (match := _NUMBER_AND_OTHER.match(line))}) == len(ids):
            raise InputError(
                f"{lines[0][0]}: every line starts with a number; if that is an id, put a tab after it"
            )
    return []
