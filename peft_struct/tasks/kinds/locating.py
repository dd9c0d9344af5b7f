"""One use of a variable and its repair, or "no bug", for each function."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

from peft_struct.errors import DivergedError, InputError
from peft_struct.tasks.kinds.base import Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

    from peft_struct.backbones.codec import Codec
    from peft_struct.data.choices import Choices
    from peft_struct.tasks.collation import Collator, Row

MISUSED, CLEAN = "misused", "no bug"
REAL_FIX = "fix:"  # starts the origin of a row whose bug is not to be drawn anew


def choices_of(task: Task, item: Any) -> "Choices":
    """For an example or an input."""
    from peft_struct.data.choices import Choices

    return Choices(item.source, str(task.source_language), item.fields)


class Locating(Kind):
    """Its answers have the forms in `metrics.location`. Each clean row is followed by a buggy twin."""

    name = "locating"
    metrics = ("joint", "localization", "repair", "reported", "false_alarms")
    paired = False
    locates = True
    graph_rate_share = 3  # it starts from nothing, and this head gives it a signal from the first step

    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        raise InputError(f"{name}: pass --task varmisuse:locate with a folder of code, and this as --fixes")

    def parse(self, text: str, task: Task, where: str) -> Any:
        raise InputError(f"{where}: varmisuse:locate takes a table only as --fixes")

    def show(self, value: Any, task: Task) -> Any:
        return MISUSED if value and value[2] else CLEAN

    def task_type(self, config: Any) -> str:
        return "FEATURE_EXTRACTION"

    def head_options(self, task: Task) -> dict[str, Any]:
        return {}

    def add_head(self, model: Any) -> None:
        from peft_struct.backbones.pointer import add_pointer

        add_pointer(model)

    def redrawn(self, task: Task, rows: Sequence[Example], number: int, draw: str) -> Example:
        row = rows[number]
        if not row.target or row.origin.startswith(REAL_FIX):
            return row
        found = choices_of(task, rows[number - 1]).with_bug(random.Random(f"{draw} {number}"))
        return Example(*found, fields=row.fields) if found else row

    def encode_whole(self, item: Any, target: Any, codec: "Codec", task: Task, reads_graphs: bool) -> "Row":
        from peft_struct.tasks.windows import encode_function

        return encode_function(codec, task.source_length, choices_of(task, item), target, reads_graphs)

    def inputs(self, collator: "Collator", rows: Sequence["Row"]) -> dict[str, "Tensor"]:
        from peft_struct.tasks.windows import collate

        return collate(collator, rows)

    def collate(self, collator: "Collator", rows: Sequence["Row"]) -> dict[str, "Tensor"]:
        batch = self.inputs(collator, rows)
        variables = batch["offered"].shape[2]
        labels = [max(0, 1 + use * variables + name) for use, name in (row.target for row in rows)]
        return batch | {"labels": batch["uses"].new_tensor(labels)}

    def loss(self, model: Any, batch: dict[str, "Tensor"]) -> "Tensor":
        from torch.nn.functional import cross_entropy

        from peft_struct.tasks.windows import choice_scores

        return cross_entropy(choice_scores(model, batch), batch["labels"])

    def decode(
        self, model: Any, batch: dict[str, "Tensor"], codec: "Codec", task: Task, beams: int
    ) -> list[Output]:
        from peft_struct.tasks.windows import choice_scores

        logs = choice_scores(model, batch).cpu().double().log_softmax(1)
        if logs.isnan().any():
            raise DivergedError("diverged: the model's outputs are not finite")
        chances, places = logs[:, 1:].exp(), logs[:, 1:].argmax(1).tolist()
        variables = batch["offered"].shape[2]
        return [
            Output(divmod(place, variables), float(own[place]))
            for own, place in zip(chances, places, strict=True)
        ]

    def answer(self, output: Output, row: "Row", calibration: dict[str, Any] | None) -> Output:
        from peft_struct.tasks.calibration import Calibration

        choices, chance = row.windows.choices, cast(float, output.probability)
        if not choices.uses:
            return Output(())
        scaling = Calibration(**calibration) if calibration else None
        probability = scaling.probability(chance) if scaling else chance
        use, name = choices.uses[output.value[0]], choices.names[output.value[1]]
        is_reported = probability > (scaling.threshold if scaling else 0.5)
        return Output((choices.start(use), name.text, is_reported), probability)

    def calibrate(
        self, predict: Callable[[], list[Output]], rows: Sequence[Example]
    ) -> dict[str, Any] | None:
        from peft_struct.tasks.calibration import Calibration

        outputs: list[Any] = predict()
        is_right = [each.value[:2] == row.target for each, row in zip(outputs, rows, strict=True)]
        chances = [each.probability for each in outputs]
        return asdict(Calibration.fit(chances, is_right, [not row.target for row in rows]))

    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        return "a rule of unread variables, types and names", [
            choices_of(task, row).by_rule() for row in rows
        ]

    def notes(self, validation: Sequence[Example]) -> list[str]:
        from peft_struct.tasks.calibration import FEWEST_CLEAN

        clean = sum(not row.target for row in validation)
        note = (
            f"A threshold for 1% false alarms needs {FEWEST_CLEAN} clean validation functions. "
            f"With these {clean}, expect {1 / (clean + 1):.1%}."
        )
        return [note] if clean < FEWEST_CLEAN else []
