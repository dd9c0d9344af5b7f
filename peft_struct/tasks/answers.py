"""Files of predictions and references: choosing their columns, pairing their rows, and scoring them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from peft_struct.data.answer_lines import CODE_ID, PROSE_ID, Answer, has_header, read_answer_lines
from peft_struct.data.labels import is_missing, is_number, is_truth_value, parse_labels
from peft_struct.data.lines import pair_lines
from peft_struct.data.tables import Record, Table, read_table, table_format
from peft_struct.errors import InputError
from peft_struct.metrics import score, signatures
from peft_struct.metrics.scoring import get_metric
from peft_struct.tasks.catalog import BENCHMARKS, EDITS_TASK, get_task
from peft_struct.tasks.kinds import KINDS, Kind
from peft_struct.tasks.kinds.base import Description
from peft_struct.tasks.readers.columns import DEFAULT_COLUMNS, only_column
from peft_struct.tasks.records import Example, Task

_PAIR_IDS, _IDS = ("id1", "id2"), ("idx", "id", "index")
_NO_ANSWERS = (*_PAIR_IDS, *_IDS, "source", "input", "second", "")
_REFERENCES = ("reference", *DEFAULT_COLUMNS["target"], *DEFAULT_COLUMNS["label"])


class FileScores(NamedTuple):
    scores: dict[str, float]
    signatures: dict[str, str]
    rows: int
    labels: tuple[str, ...]
    unlabelled: int  # rows left out, since their reference has no label


def score_files(
    predictions: str | Path,
    references: str | Path,
    *,
    task: str | None = None,
    metrics: Sequence[str] = (),
    language: str | None = None,
    column: str | None = None,
    prediction_column: str | None = None,
    labels: Sequence[str] | str | None = None,
) -> FileScores:
    """Score a file of predictions with a task's metrics, or with those named. See docs/metrics.md.

    `column` and `prediction_column` name the answers' column in a table of references and of predictions.
    `labels` are your own classes in order, with the positive of two second.
    """
    name = (task or "").strip().lower()
    known = get_task(name) if name and name not in KINDS else None
    kind, keys = _kind_and_metrics(known, name, metrics, language)
    if kind.locates:
        raise InputError("varmisuse:locate has no file of answers; `bench` scores it")
    if name == EDITS_TASK and not language:
        raise InputError(f"{EDITS_TASK} can be in any language; say which with --language")
    language = language or (known.target_language if known else None)
    classes = parse_labels(labels)
    if classes and (known or "labels" not in kind.options):
        raise InputError("--labels names your own classes, for --task classification, pair or multilabel")
    classes = known.labels if known else classes
    has_classes = get_metric(keys[0]).takes == "class indices"
    is_id = None if has_classes else PROSE_ID if known and language is None else CODE_ID

    own = BENCHMARKS[known.name].columns[1:2] if known and known.name in BENCHMARKS else ()
    if table := _table(Path(references), column, (*_REFERENCES, *own)):
        expected = _answers(table, kind, column or _reference_column(table.header, own))
    else:
        expected = read_answer_lines(Path(references), is_id, {name.casefold() for name in classes})
    if not any(answer.text for answer in expected):
        raise InputError(f"{references} has no references")
    if table := _table(Path(predictions), prediction_column, ("prediction", *_REFERENCES)):
        predicted = _answers(table, kind, prediction_column or _prediction_column(table.header))
    else:
        names = {*classes, *(answer.text for answer in expected if has_classes)}
        predicted = read_answer_lines(Path(predictions), is_id, {name.casefold() for name in names})

    pairs = rows = _pair(predicted, expected, predictions, references)
    if get_metric(keys[0]).takes != "text":
        if not classes and "labels" in kind.options:
            # A class that only the predictions have counts once, so the references decide which is rarer.
            seen = {answer.text.casefold() for answer in expected}
            new = {each.text: each for each in reversed(predicted) if each.text.casefold() not in seen}
            coded = [text for text in new if is_number(text) or is_truth_value(text)]
            if coded and not any(is_number(text) or is_truth_value(text) for text in seen):
                raise InputError(
                    f"{new[coded[0]].where}: {coded[0]!r} may be the index of a class "
                    "that the references name; give the classes in order with --labels"
                )
            located = [(each.where, Example("", each.text)) for each in (*expected, *new.values())]
            classes = kind.new_task(Description(), located, [], str(references)).labels
        rows = _parsed(pairs, [*predicted, *expected], Task("", kind.name, None, None, (), 0, 0, classes))
    num_labels = len(classes) or 2
    scores = score(keys, [p for p, _ in rows], [r for _, r in rows], language=language, num_labels=num_labels)
    described = signatures(keys, language, num_labels=num_labels)
    return FileScores(scores, described, len(rows), classes if has_classes else (), len(pairs) - len(rows))


def _kind_and_metrics(
    task: Task | None, name: str, metrics: Sequence[str], language: str | None
) -> tuple[Kind, list[str]]:
    """Without a task or a kind's name, the kind is the one whose answers the metrics take."""
    kind = task.behaviour if task else KINDS.get(name)
    own = task.metrics if task else kind and kind.metrics_for(language)
    if not (keys := list(metrics or own or ())):
        raise InputError("say what to score: give --task or --metrics")
    takes = {get_metric(key).takes for key in keys}
    for each in [kind] if kind else KINDS.values():
        if takes == {get_metric(each.metrics[0]).takes}:
            return each, keys
    raise InputError(
        f"{', '.join(keys)} cannot score {name or 'one file'}: labels and text need different metrics"
    )


def _parsed(pairs: list[tuple[str, str]], answers: list[Answer], task: Task) -> list[tuple[Any, Any]]:
    """The pairs that have a reference. Each spelling is parsed once: a clone file has 400,000 rows."""
    missing = {text for text in {reference for _, reference in pairs} if is_missing(text, task.labels)}
    pairs = [pair for pair in pairs if pair[1] not in missing]
    used = {text for pair in pairs for text in pair}
    values: dict[str, Any] = {}
    for where, _, text in answers:
        if text in used and text not in values:
            values[text] = task.behaviour.parse(text, task, where)
            if values[text] == "":
                raise InputError(f"{where}: the label {text[:40]!r} is no prediction")
    return [(values[prediction], values[reference]) for prediction, reference in pairs]


def _table(path: Path, column: str | None, names: Sequence[str]) -> Table | None:
    """The file's rows, or None if it has one answer a line. So has CodeXGLUE's .tsv, which lacks a header."""
    suffix = table_format(path)
    if suffix is None and column:
        raise InputError(f"{path} is not a table, so it has no column {column!r}")
    if suffix is None or (suffix == ".tsv" and not column and not has_header(path)):
        return None
    return Table.of(path, read_table(path, [*([column] if column else names), *_PAIR_IDS, *_IDS]))


def _prediction_column(header: Record) -> str:
    if "prediction" in header:
        return "prediction"
    others = [name for name in header.cells if name not in _NO_ANSWERS]
    return only_column(header, others, "prediction", "--prediction-column") or "prediction"


def _reference_column(header: Record, own: Sequence[str]) -> str:
    """`own` is the column in which a benchmark keeps its answers."""
    for name in ("reference", *own):
        if name in header:
            return name
    others = [name for name in header.cells if name not in (*_NO_ANSWERS, "prediction")]
    candidates = others if len(others) == 1 else _REFERENCES
    return only_column(header, candidates, "reference", "--column") or "reference"


def _answers(table: Table, kind: Kind, column: str) -> list[Answer]:
    ids = [name for name in _PAIR_IDS if name in table.header]
    if len(ids) < len(_PAIR_IDS):
        ids = [name for name in _IDS if name in table.header]
        if all(len({row.text(name) for name in ids}) == 1 for row in table.rows):
            ids = ids[:1]
    return [
        Answer(row.where, tuple(row.text(name).strip() for name in ids), kind.cell(row, column).strip())
        for row in table.rows
    ]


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
    if len(predicted[0].key) != len(expected[0].key):
        raise InputError(
            f"a row has {len(predicted[0].key)} ids in {predictions} and {len(expected[0].key)} "
            f"in {references}; of the columns {', '.join((*_IDS, *_PAIR_IDS))}, keep the shared ones"
        )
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
