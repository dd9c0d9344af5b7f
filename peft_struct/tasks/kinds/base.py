"""What a kind of task must do, in the order in which a row meets it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from peft_struct.errors import DivergedError, InputError
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

    from peft_struct.backbones.codec import Codec
    from peft_struct.data.tables import Record
    from peft_struct.tasks.collation import Collator, Row

# A row whose target is still its cell's text, after the file and line that it came from.
Located = tuple[str, Example]
# In a batch to predict for with retrieval: for each row, the ids of its neighbour's answer and their bonus.
GUIDES = "guides"


@dataclass(frozen=True)
class Description:
    """What the user said about their table. Whatever is left open is read off the table."""

    task: Task | None = None
    kind: "Kind | None" = None
    columns: Any = None
    language: str | None = None
    target_language: str | None = None
    labels: tuple[str, ...] = ()


class Output(NamedTuple):
    """What the model made of one row. `value` has the form of `Example.target`."""

    value: Any
    probability: float | list[float] | None = None
    unfinished: bool = False


class Kind(ABC):
    """The defaults suit a task head on the backbone, whose answer is a few numbers."""

    name: str
    metrics: tuple[str, ...]
    answer_part = "label"  # the part of `--columns` that holds the answer
    options: tuple[str, ...] = ()  # which of `labels` and `target_language` it takes
    paired: bool | None = None  # whether a row has a second input; None leaves that to the table
    writes_text = False  # whether a neighbour's answer can be adapted, and guide `decode`
    locates = False  # whether it points into a whole function, whose rows come from `encode_whole`
    prediction_factor = 1  # a batch to predict for may be this many times one to train on
    # When a task head first finds its signal in the graph, the graph network's gradient grows a thousandfold
    # within some steps. Adam's estimate of its size lags, so at the full rate the steps overshoot, and a run
    # can collapse to one answer.
    graph_rate_share = 1 / 3
    problem_type: str  # transformers' name for the head's loss

    # Reading

    def cell(self, record: "Record", column: str) -> str:
        """A table's answer as text."""
        return record.text(column)

    @abstractmethod
    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        """The task for a user's rows. `name` is their file's, for messages."""

    @abstractmethod
    def parse(self, text: str, task: Task, where: str) -> Any:
        """An answer from its text, or empty text if it is missing."""

    def show(self, value: Any, task: Task) -> Any:
        """An answer as the user gets it."""
        return value

    def as_text(self, shown: Any) -> str:
        """What `show` gave, as text that `parse` reads back."""
        return str(shown)

    def metrics_for(self, target_language: str | None) -> tuple[str, ...]:
        return self.metrics

    def refuse_unused(self, given: Description, name: str) -> None:
        for option in ("labels", "target_language"):
            if getattr(given, option) and option not in self.options:
                raise InputError(
                    f"{name}: the task is {self.name}, which takes no --{option.replace('_', '-')}"
                )

    # Training

    def decoding(self, target_length: int, beams: int) -> tuple[int, int]:
        """The target length and beams in use, where these are asked for."""
        return 0, 1

    def default_rate(self, for_text: float, for_head: float | None) -> float:
        """Which of a method's learning rates suits this kind."""
        return for_head or for_text

    def task_type(self, config: Any) -> str:
        """peft's name for how a backbone with this config does the task."""
        return "SEQ_CLS"

    def head_options(self, task: Task) -> dict[str, Any]:
        """For `load_backbone`."""
        return {"num_labels": len(task.labels) or 1, "problem_type": self.problem_type}

    def add_head(self, model: Any) -> None:
        """Give a loaded model the head that transformers has no class for, if there is one."""
        return

    def redrawn(self, task: Task, rows: Sequence[Example], number: int, draw: str) -> Example:
        """For a kind that `locates`: one of the training rows, as it is at the step that `draw` names."""
        raise NotImplementedError

    def encode_whole(self, item: Any, target: Any, codec: "Codec", task: Task, reads_graphs: bool) -> "Row":
        """For a kind that `locates`: the row of an example or an input, with its `target` or None."""
        raise NotImplementedError

    def encode(self, target: Any, codec: "Codec", task: Task) -> tuple[Any, bool]:
        """An answer as the model's labels, and whether it had to be cut. Text may come as its tokens."""
        return target, False

    def collate(self, collator: "Collator", rows: Sequence["Row"]) -> dict[str, "Tensor"]:
        """A batch with `labels`."""
        return collator.with_labels(rows)

    def loss(self, model: Any, batch: dict[str, "Tensor"]) -> "Tensor":
        """The mean over the batch's `num_target_tokens`."""
        return model(**batch, use_cache=False).loss.float()

    def ruined_loss(self, codec: "Codec") -> float:
        """A validation loss above this shows ruined weights. A head's can be high from one outlier."""
        return math.inf

    def calibrate(
        self, predict: Callable[[], list[Output]], rows: Sequence[Example]
    ) -> dict[str, Any] | None:
        """What `answer` needs to know of a trained model. `predict` gives its outputs for these `rows`."""
        return None

    # Predicting

    def inputs(self, collator: "Collator", rows: Sequence["Row"]) -> dict[str, "Tensor"]:
        """A batch without labels."""
        return collator.inputs(rows)

    def decode(
        self, model: Any, batch: dict[str, "Tensor"], codec: "Codec", task: Task, beams: int
    ) -> list[Output]:
        """The answers for a batch without labels."""
        logits = model(**batch, use_cache=False).logits.float()
        if not logits.isfinite().all():
            raise DivergedError("diverged: the model's outputs are not finite")
        return self.read_logits(logits, task)

    def answer(self, output: Output, row: "Row", calibration: dict[str, Any] | None) -> Output:
        """What `decode` gave for a row, in its final form."""
        return output

    def read_logits(self, logits: "Tensor", task: Task) -> list[Output]:
        """`logits` is (batch, outputs)."""
        raise NotImplementedError

    @abstractmethod
    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        """The name of a way to answer without a model, and its answers for `rows`."""

    def notes(self, validation: Sequence[Example]) -> list[str]:
        """What the user should know of these rows before training."""
        return self.cautions(validation)

    def cautions(self, validation: Sequence[Example]) -> list[str]:
        """Why these rows cannot show a failure, if they cannot."""
        note = "The validation rows all have one answer, so they cannot show whether training works."
        return [note] if len({row.target for row in validation}) == 1 else []

    def failure(
        self, values: Sequence[Any], score: float, baseline: tuple[str, dict[str, float]]
    ) -> str | None:
        """Why a model that gave these answers on validation rows is of no use, if it is.

        `score` is its headline, and `baseline` has the name and the scores of answering without a model.
        """
        if len(set(values)) == 1:
            return "it gives one answer to every validation row"
        return f"it is no better than {baseline[0]}" if score <= next(iter(baseline[1].values())) else None
