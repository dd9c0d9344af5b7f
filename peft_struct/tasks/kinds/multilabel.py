"""Any number of labels for each input, or for each pair of inputs."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from peft_struct.data.labels import infer_labels, is_missing, parse_label
from peft_struct.data.tables import Record
from peft_struct.errors import InputError
from peft_struct.tasks.kinds.base import Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

NO_LABELS = "[]"


class MultiLabel(Kind):
    name = "multilabel"
    metrics = ("micro_f1", "macro_f1", "subset_accuracy")
    options = ("labels",)
    problem_type = "multi_label_classification"

    def cell(self, record: Record, column: str) -> str:
        """In a table, an empty cell is a row with no labels, and not one whose answer is missing."""
        listed = record.listed(column)
        return (record.text(column) if listed is None else ",".join(listed)) or NO_LABELS

    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        cells = (
            (where, each)
            for where, row in train
            if not is_missing(row.target)
            for each in _names(row.target, where)
        )
        labels = given.labels or infer_labels(cells, name)
        return Task(self.name, self.name, given.language, None, self.metrics, 512, 0, labels, dedents=True)

    def parse(self, text: str, task: Task, where: str) -> Any:
        if is_missing(text, task.labels):
            return ""
        return tuple(sorted({parse_label(name, task.labels, where) for name in _names(text, where)}))

    def show(self, value: Sequence[int], task: Task) -> list[str]:
        return [task.labels[index] for index in value]

    def as_text(self, shown: list[str]) -> str:
        return ", ".join(shown) or NO_LABELS

    def encode(self, target: Sequence[int], codec: Any, task: Task) -> tuple[Any, bool]:
        return tuple(float(index in target) for index in range(len(task.labels))), False

    def guessing_loss(self, task: Task, codec: Any) -> float:
        return math.log(2)

    def read_logits(self, logits: "Tensor", task: Task) -> list[Output]:
        chosen = [
            {index: chance for index, chance in enumerate(row) if chance > 0.5}
            for row in logits.sigmoid().tolist()
        ]
        return [Output(tuple(row), list(row.values())) for row in chosen]

    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        [(commonest, _)] = Counter(row.target for row in train if row.target).most_common(1) or [((), 0)]
        return "always giving the commonest labels", [commonest] * len(rows)


def _names(text: str, where: str) -> list[str]:
    """The labels in `a, b`, `a;b`, `a|b` or a list as Python or JSON writes it."""
    names = [name for each in re.split(r"[,;|]", text.strip().strip("[]")) if (name := each.strip(" '\""))]
    if len(set(names)) < len(names) and {*names} <= {"0", "1", "0.0", "1.0", "true", "false"}:
        raise InputError(
            f"{where}: {text[:40]!r} has a 0 or 1 for each label; list the names of those that apply"
        )
    return names
