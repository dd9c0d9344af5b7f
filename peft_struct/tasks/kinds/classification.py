"""One class for each input, or for each pair of inputs."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from peft_struct.data.labels import infer_labels, read_label
from peft_struct.tasks.kinds.base import Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor


class Classification(Kind):
    name = "classification"
    metrics: tuple[str, ...] = ("accuracy", "precision", "recall", "f1")
    options = ("labels",)
    paired: bool | None = False
    problem_type = "single_label_classification"

    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        labels = given.labels or infer_labels(((where, row.target) for where, row in train), name)
        return Task(self.name, self.name, given.language, None, self.metrics, 512, 0, labels, dedents=True)

    def parse(self, text: str, task: Task, where: str) -> Any:
        return read_label(text, task.labels, where)

    def show(self, value: int, task: Task) -> Any:
        return task.labels[value]

    def read_logits(self, logits: "Tensor", task: Task) -> list[Output]:
        probabilities = logits.softmax(-1).amax(-1)
        return list(map(Output, logits.argmax(-1).tolist(), probabilities.tolist()))

    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        [(commonest, _)] = Counter(row.target for row in train).most_common(1)
        return "always giving the commonest class", [commonest] * len(rows)


class Pair(Classification):
    name = "pair"
    paired = True
