"""Any number of labels for each input, or for each pair of inputs."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from peft_struct.data.labels import infer_labels, is_missing, is_truth_value, parse_label
from peft_struct.data.tables import Record
from peft_struct.errors import InputError
from peft_struct.tasks.kinds.base import Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

NO_LABELS = "[]"
_ONE_EACH = "a 0 or 1 for each label; list the names of those that apply"


class MultiLabel(Kind):
    name = "multilabel"
    metrics = ("micro_f1", "macro_f1", "subset_accuracy")
    options = ("labels",)
    problem_type = "multi_label_classification"

    def cell(self, record: Record, column: str) -> str:
        """An empty cell is a row with no labels. A null is one whose answer is missing."""
        if (listed := record.listed(column)) is not None:
            return json.dumps(listed)
        return record.text(column) or ("" if record.is_null(column) else NO_LABELS)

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
        if not given.labels and all(map(is_truth_value, labels)):
            raise InputError(
                f"{name}: its rows may have {_ONE_EACH}, or else pass --labels {','.join(labels)}"
            )
        return Task(self.name, self.name, given.language, None, self.metrics, 512, 0, labels, dedents=True)

    def parse(self, text: str, task: Task, where: str) -> Any:
        if is_missing(text, task.labels):
            return ""
        names = _names(text, where)
        if len(names) == len(task.labels) and all(
            is_truth_value(each) and each not in task.labels for each in names
        ):
            raise InputError(f"{where}: {text[:40]!r} may have {_ONE_EACH}")
        return tuple(sorted({parse_label(name, task.labels, where) for name in names}))

    def show(self, value: Sequence[int], task: Task) -> list[str]:
        return [task.labels[index] for index in value]

    def as_text(self, shown: list[str]) -> str:
        is_plain = shown and all(re.fullmatch(r"[\w -]+", name) for name in shown)
        return ", ".join(shown) if is_plain else json.dumps(shown, ensure_ascii=False)

    def encode(self, target: Sequence[int], codec: Any, task: Task) -> tuple[Any, bool]:
        return tuple(float(index in target) for index in range(len(task.labels))), False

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
    """The labels in a JSON list, in `a, b`, `a;b` or `a|b`, or in a list as Python writes it."""
    try:
        names = list(map(str, json.loads(text))) if text.startswith('["') else None
    except ValueError:
        raise InputError(f"{where}: {text[:40]!r} is not a valid JSON list") from None
    names = names or [
        name for each in re.split(r"[,;|]", text.strip().strip("[]")) if (name := each.strip(" '\""))
    ]
    if len(set(names)) < len(names) and all(map(is_truth_value, names)):
        raise InputError(f"{where}: {text[:40]!r} has {_ONE_EACH}")
    return names
