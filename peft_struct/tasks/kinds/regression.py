"""One number for each input, or for each pair of inputs."""

import math
import re
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

from peft_struct.data.labels import is_missing
from peft_struct.errors import InputError
from peft_struct.tasks.kinds.base import Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Regression(Kind):
    """The model predicts a score in standard deviations from the mean, so its unit does not matter."""

    name = "regression"
    metrics = ("r2", "pearson", "rmse")
    problem_type = "regression"

    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        scores = [_number(row.target, where) for where, row in train if not is_missing(row.target)]
        if len(set(scores)) < 2:
            raise InputError(f"{name}: regression needs at least two different scores")
        _refuse_total([*train, *others])
        spread = fmean(scores), pstdev(scores)
        return Task(
            self.name, self.name, given.language, None, self.metrics, 512, 0, dedents=True, score_range=spread
        )

    def parse(self, text: str, task: Task, where: str) -> Any:
        return "" if is_missing(text) else _number(text, where)

    def encode(self, target: float, codec: Any, task: Task) -> tuple[Any, bool]:
        mean, deviation = task.score_range
        return (target - mean) / deviation, False

    def read_logits(self, logits: "Tensor", task: Task) -> list[Output]:
        mean, deviation = task.score_range
        return [Output(mean + deviation * value) for value in logits[:, 0].tolist()]

    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        return "always giving the mean score", [fmean(row.target for row in train)] * len(rows)


def _refuse_total(rows: Sequence[Located]) -> None:
    """A spreadsheet's closing sum would outweigh every true score."""
    scored = [(where, row, _number(row.target, where)) for where, row in rows if not is_missing(row.target)]
    half = math.fsum(score for *_, score in scored) / 2
    for where, row, score in scored:
        if re.fullmatch(r"(?i)(grand )?total:?|sum:?", row.source.strip()) and math.isclose(
            score, half, rel_tol=1e-3
        ):
            raise InputError(f"{where}: the row {row.source.strip()!r} is the sum of the others; remove it")


def _number(text: str, where: str) -> float:
    if not NUMBER.fullmatch(text.strip()) or not math.isfinite(float(text)):
        raise InputError(
            f"{where}: the score {text[:40]!r} is not a number; write it with a decimal point and nothing "
            "between thousands"
        )
    return float(text)
