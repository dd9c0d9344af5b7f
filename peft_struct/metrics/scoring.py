"""The table of metrics, and scoring with them."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from peft_struct.errors import InputError
from peft_struct.metrics.base import Metric, Target
from peft_struct.metrics.bleu import Bleu
from peft_struct.metrics.classification import Accuracy, ClassRatio
from peft_struct.metrics.codebleu import CodeBleu
from peft_struct.metrics.exact_match import ExactMatch
from peft_struct.metrics.location import LOCATION_METRICS
from peft_struct.metrics.multilabel import LabelSets
from peft_struct.metrics.regression import ScoreFit
from peft_struct.metrics.smoothed_bleu import SmoothedBleu

METRICS: dict[str, Metric] = {
    metric.key: metric
    for metric in (
        Bleu(),
        SmoothedBleu(),
        ExactMatch(),
        CodeBleu(),
        Accuracy(),
        ClassRatio("precision"),
        ClassRatio("recall"),
        ClassRatio("f1"),
        ScoreFit("r2"),
        ScoreFit("pearson"),
        ScoreFit("rmse"),
        LabelSets("micro_f1"),
        LabelSets("macro_f1"),
        LabelSets("subset_accuracy"),
        *LOCATION_METRICS,
    )
}
_TYPES: dict[str, Any] = {
    "text": str,
    "class indices": Integral,
    "sets of class indices": (tuple, list, set),
    "scores": Real,
    "places and names": (tuple, list),
}


def get_metric(key: str) -> Metric:
    if key not in METRICS:
        raise InputError(f"unknown metric {key!r}; choose from {', '.join(METRICS)}")
    return METRICS[key]


def checked_target(
    metric: Metric,
    runs: Sequence[Sequence[Any]],
    references: Sequence[Any],
    language: str | None,
    num_labels: int | None,
) -> Target:
    """Refuse predictions (one list a run) that `metric` cannot score, and say what they predict."""
    for predictions in runs:
        if len(predictions) != len(references):
            raise InputError(f"there are {len(predictions):,} predictions but {len(references):,} references")
    if len(references) == 0:
        raise InputError(f"{metric.title} needs at least one example")
    columns = [*runs, references]
    for found in {type(value) for column in columns for value in column}:
        if not issubclass(found, _TYPES[metric.takes]):
            raise InputError(f"{metric.title} scores {metric.takes}, not {found.__name__}")
    if "class" not in metric.takes:
        return Target(language)
    if "sets" in metric.takes:
        columns = [[0, *(index for column in columns for row in column for index in row)]]
    lowest, highest = min(map(min, columns)), max(map(max, columns))
    num_labels = num_labels or max(highest + 1, 2)
    if lowest < 0 or highest >= num_labels:
        raise InputError(
            f"class indices run from 0 to {num_labels - 1}, but these from {lowest} to {highest}"
        )
    return Target(language, num_labels)


def score(
    keys: Iterable[str],
    predictions: Sequence[Any],
    references: Sequence[Any],
    *,
    language: str | None = None,
    num_labels: int | None = None,
) -> dict[str, float]:
    """Score predictions with each metric in `keys`, from 0 to 100.

    Predictions and references are text, class indices, sets of those, or scores.
    `language` is that of the code, for
    CodeBLEU. `num_labels` is the number of classes; without it, the highest index tells.
    Raises InputError when a metric cannot be computed.
    """
    scores: dict[str, float] = {}
    for metric in map(get_metric, keys):
        target = checked_target(metric, [predictions], references, language, num_labels)
        scores |= metric.score(predictions, references, target)
    return scores


def signatures(keys: Iterable[str], language: str | None = None, *, num_labels: int = 2) -> dict[str, str]:
    """Say how each metric in `keys` is computed."""
    return {key: get_metric(key).signature(Target(language, num_labels)) for key in keys}
