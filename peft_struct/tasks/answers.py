"""Files of predictions and references: reading them, pairing their rows, and scoring them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from peft_struct.errors import InputError
from peft_struct.metrics import score, signatures
from peft_struct.metrics.scoring import get_metric
from peft_struct.tasks.catalog import BENCHMARKS, CODE_METRICS, LABEL_METRICS, TEXT_METRICS, get_task
from peft_struct.tasks.columns import DEFAULT_COLUMNS
from peft_struct.tasks.labels import infer_labels, parse_label
from peft_struct.tasks.lines import iter_lines, pair_lines
from peft_struct.tasks.tables import is_table, read_table

_ID_COLUMNS = (("id1", "id2"), ("idx",), ("id",))
_HEADER = re.compile(r"\s*(id|idx|index|id1)[\t,;][\w\t ,;]*", re.IGNORECASE)
_NUMBER_AND_TAB = re.compile(r" *\d+ *\t")
_NUMBER_AND_OTHER = re.compile(r" *(\d+)[ ,;]")
# In code, `int<TAB>x;` is no id and text, so an id there must hold a digit.
_CODE_ID = re.compile(r"(?=.*\d)[\w./:#-]+")
_PROSE_ID = re.compile(r"\S+")


class Answer(NamedTuple):
    """A row of either file. `key` is its id, its two ids for a pair of functions, or empty."""

    where: str
    key: tuple[str, ...]
    text: str


class FileScores(NamedTuple):
    scores: dict[str, float]
    signatures: dict[str, str]
    rows: int
    labels: tuple[str, ...]


def score_files(
    predictions: str | Path,
    references: str | Path,
    *,
    task: str | None = None,
    metrics: Sequence[str] = (),
    language: str | None = None,
    column: str | None = None,
) -> FileScores:
    """Score a file of predictions with a task's metrics, or with those named. See docs/metrics.md."""
    by_kind = {
        "generation": CODE_METRICS if language else TEXT_METRICS,
        "classification": LABEL_METRICS,
        "pair": LABEL_METRICS,
    }.get((task or "").strip().lower(), ())
    known = get_task(task) if task and not by_kind else None
    keys = list(metrics or (known.metrics if known else by_kind))
    if not keys:
        raise InputError("say what to score: give --task or --metrics")
    kinds = {get_metric(key).takes_labels for key in keys} | ({bool(known.labels)} if known else set())
    if len(kinds) > 1:
        raise InputError(
            f"{', '.join(keys)} cannot score {task or 'one file'}: labels and text need different metrics"
        )
    (labelled,) = kinds
    language = language or (known.target_language if known else None)
    prose = known is not None and language is None

    own_column = BENCHMARKS[known.name].columns[1:2] if known and known.name in BENCHMARKS else ()
    columns = (*own_column, *DEFAULT_COLUMNS["label" if labelled else "target"], "target")
    predicted = _read(Path(predictions), ("prediction", *columns), labelled, prose)
    if column and not is_table(Path(references)):
        raise InputError(f"{references} is not a table, so it has no column {column!r}")
    expected = (
        list(_table_answers(Path(references), (column,)))
        if column
        else _read(Path(references), ("reference", *columns), labelled, prose)
    )
    if not any(answer.text for answer in expected):
        raise InputError(f"{references} has no references")

    pairs: Sequence[tuple[str | int, str | int]] = _pair(predicted, expected, predictions, references)
    labels: tuple[str, ...] = ()
    if labelled:
        # Each predicted class counts once, so that the references decide which class is the rarer.
        seen = [answer.text for answer in expected] + sorted({answer.text for answer in predicted})
        labels = known.labels if known else infer_labels(filter(None, seen), str(references))
        classes = _classes([*predicted, *expected], labels, pairs)
        pairs = [(classes[prediction], classes[reference]) for prediction, reference in pairs]
    num_labels = len(labels) or 2
    scores = score(
        keys, [p for p, _ in pairs], [r for _, r in pairs], language=language, num_labels=num_labels
    )
    return FileScores(scores, signatures(keys, language, num_labels=num_labels), len(pairs), labels)


def _classes(answers: list[Answer], labels: Sequence[str], pairs: Sequence[tuple]) -> dict[str | int, int]:
    """The class of each spelling that `pairs` hold, parsed once: a clone file has 400,000 rows."""
    spellings = {text for pair in pairs for text in pair}
    classes: dict[str | int, int] = {}
    for answer in answers:
        if answer.text in spellings and answer.text not in classes:
            classes[answer.text] = parse_label(answer.text, labels, answer.where)
    return classes


def _read(path: Path, columns: Sequence[str], labelled: bool, prose: bool) -> list[Answer]:
    """A file's rows. Blank lines are kept only where rows have no ids, and one may be an empty prediction."""
    # A .tsv of answers is CodeXGLUE's form, which has no header and no quoting.
    if is_table(path) and path.suffix.lower() != ".tsv":
        return list(_table_answers(path, columns))
    lines = [(f"{path}, line {number}", line) for number, line in enumerate(iter_lines(path), 1)]
    filled = [(where, line) for where, line in lines if line.strip()]
    if filled and _HEADER.fullmatch(filled[0][1]):
        del filled[0]
    keyed = _keyed_labels(filled) if labelled else _keyed_texts(filled, _PROSE_ID if prose else _CODE_ID)
    return keyed or [Answer(where, (), line.strip()) for where, line in lines]


def _table_answers(path: Path, columns: Sequence[str]) -> Iterable[Answer]:
    column = None
    ids: tuple[str, ...] = ()
    for record in read_table(path, [*columns, *(name for names in _ID_COLUMNS for name in names)]):
        if column is None:
            column = next((name for name in columns if name in record), columns[0])
            ids = next((names for names in _ID_COLUMNS if all(name in record for name in names)), ())
        yield Answer(
            record.where, tuple(record.text(name).strip() for name in ids), record.text(column).strip()
        )


def _keyed_labels(lines: list[tuple[str, str]]) -> list[Answer]:
    """The rows of a file with one or two ids before each label, or none if it has labels alone."""
    answers: list[Answer] = []
    for where, line in lines:
        # Spaces part cells only after a number, since a label may be `not clone`.
        *key, label = re.split(r"\s*[\t,;]\s*|(?<=\d) +", line.replace('"', "").strip(" \t,;"))
        if answers and len(key) != len(answers[0].key):
            raise InputError(
                f"{where}: {len(key) + 1} cells, but the first row has {len(answers[0].key) + 1}"
            )
        answers.append(Answer(where, tuple(key), label))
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


def _pair(
    predicted: list[Answer], expected: list[Answer], predictions: str | Path, references: str | Path
) -> list[tuple[str, str]]:
    """Pair rows by id where the predictions have ids, and otherwise by position."""
    if not predicted or not predicted[0].key:
        return pair_lines([a.text for a in predicted], [a.text for a in expected], predictions, references)
    if not expected[0].key:
        # Then ids can only be row numbers, as CodeXGLUE's summarisers write them.
        start = int(("0",) not in {answer.key for answer in predicted})
        filled = expected if len(expected) == len(predicted) else [a for a in expected if a.text]
        expected = [answer._replace(key=(str(row),)) for row, answer in enumerate(filled, start)]
    if [answer.key for answer in predicted] == [answer.key for answer in expected]:
        return [
            (prediction.text, reference.text)
            for prediction, reference in zip(predicted, expected, strict=True)
        ]

    counts = f"{predictions} has {len(predicted)} rows and {references} has {len(expected)}"
    by_id, wanted = _index(predicted), _index(expected)
    for answers, others, missing in ((predicted, wanted, "reference"), (expected, by_id, "prediction")):
        for answer in answers:
            if answer.key not in others:
                raise InputError(f"{answer.where}: no {missing} has the id {_id(answer)}; {counts}")
    return [(by_id[answer.key].text, answer.text) for answer in expected]


def _index(answers: list[Answer]) -> dict[tuple[str, ...], Answer]:
    index: dict[tuple[str, ...], Answer] = {}
    for answer in answers:
        if index.setdefault(answer.key, answer) is not answer:
            raise InputError(f"{answer.where}: a second row with the id {_id(answer)}")
    return index


def _id(answer: Answer) -> str:
    return repr(" ".join(answer.key)[:60])
