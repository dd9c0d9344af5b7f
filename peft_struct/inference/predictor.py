"""A trained adapter, loaded once and applied to any number of inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from peft_struct.data.scoped_functions import place_as_written
from peft_struct.errors import InputError
from peft_struct.inference.indexes import open_index
from peft_struct.progress import Monitor
from peft_struct.retrieval.guidance import Guidance
from peft_struct.retrieval.index import RetrievalIndex
from peft_struct.retrieval.neighbours import Neighbour
from peft_struct.tasks import Input, Task
from peft_struct.tasks.collation import Row
from peft_struct.tasks.inputs import Place, prepare_input
from peft_struct.training.adapter import Card, load_trained
from peft_struct.training.evaluation import Evaluator
from peft_struct.training.methods import METHODS
from peft_struct.training.placement import Placement
from peft_struct.training.precision import prepare_to_predict, resolve_precision
from peft_struct.training.ranks import Ranks


@dataclass(frozen=True)
class Prediction:
    """
    Attributes:
        name: Where the input came from: a file and line, or its place in the list that was given.
        source, second: The input as the model got it.
        prediction: Text, a class's name, a list of labels' names, or a score.
        cut: Whether the model saw only the start of the input.
        unfinished: Whether the output stopped at the target length.
        probability: The model's for its class, or for each of its labels. None for text and scores.
        neighbour, similarity: With retrieval, the name of the row that it drew on, and how near that is.
        used_as: What that row's answer was: the `answer` itself, `steering` for the model, or only a `draft`.
        line, column, found, suggestion: For `varmisuse:locate`, the top choice, however unlikely: where it
            is, from 1 and in characters, the name there, and its repair. `prediction` is `misused` if its
            calibrated `probability` passes the threshold, and else `no bug`.
        path: The file of a function. Without one, `line` and `column` count in the text that was given.
        function, last_line: For a function in a file, its name and the line on which it ends.
    """

    name: str
    source: str
    second: str | None
    prediction: Any
    cut: bool
    unfinished: bool = False
    probability: float | list[float] | None = None
    neighbour: str | None = None
    similarity: float | None = None
    used_as: str | None = None
    path: str | None = None
    line: int | None = None
    column: int | None = None
    found: str | None = None
    suggestion: str | None = None
    function: str | None = None
    last_line: int | None = None


class Predictor:
    """What `load_predictor` returns."""

    def __init__(self, evaluator: Evaluator, index: RetrievalIndex | None = None) -> None:
        self._evaluator, self.index = evaluator, index
        self.guidance = evaluator.guidance
        self.task: Task = evaluator.task

    def __call__(self, inputs: Iterable[str | Sequence[str]]) -> list[Prediction]:
        """A prediction for each string, or in a pair task for each two. They are prepared as in training."""
        if isinstance(inputs, str):
            raise InputError("a predictor takes a list of strings; put a single one in a list")
        items = []
        for number, given in enumerate(inputs):
            texts: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
            if len(texts) != 1 + self.task.paired or not all(isinstance(text, str) for text in texts):
                raise InputError(
                    f"input {number} is not {'a pair of strings' if self.task.paired else 'a string'}"
                )
            items.append(prepare_input(self.task, Input(str(number), *texts)))
        return list(self.stream(items))

    def stream(self, items: Iterable[Input]) -> Iterator[Prediction]:
        """Predict for prepared inputs, in their order, some batches at a time.

        Under a launcher, the first rank alone reads `items`, and every rank gets all the predictions.
        """
        evaluator, task, remaining = self._evaluator, self.task, iter(items)
        while window := evaluator.ranks.first(lambda: list(islice(remaining, evaluator.window))):
            rows = list(map(evaluator.encode, window, map(self._neighbour, window)))
            for item, row, output in zip(
                window, rows, evaluator.outputs(rows, Monitor(quiet=True)), strict=True
            ):
                shown = task.behaviour.show(output.value, task)
                yield Prediction(
                    item.name,
                    item.source,
                    item.second,
                    shown,
                    row.cut,
                    output.unfinished,
                    output.probability,
                    row.neighbour and row.neighbour.name,
                    row.neighbour and row.neighbour.similarity,
                    evaluator.use(row),
                    **_whereabouts(item)
                    | (_located(item, row, output.value) if row.windows and output.value else {}),
                )

    def _neighbour(self, item: Input) -> Neighbour | None:
        return None if self.index is None else self.index.nearest(item.source, item.name)


def _whereabouts(item: Input) -> dict[str, Any]:
    if (function := item.function) is None:
        return {}
    return {"path": item.name.rpartition(":")[0], "function": function.name, "last_line": function.last_line}


def _located(item: Input, row: Row, choice: tuple[int, str, bool]) -> dict[str, Any]:
    place, choices = item.place or Place(item.source), row.windows.choices
    use = next(each for each in choices.uses if choices.start(each) == choice[0])
    line, column = place_as_written(place.written, choices.tree.language, item.source, choice[0])
    return {
        "path": place.path,
        "line": place.line + line,
        "column": 1 + column + (place.indents[line] if place.indents else 0),
        "found": choices.names[use.own].text,
        "suggestion": choice[1],
    }


def reads_graphs(model: Any) -> bool:
    return getattr(getattr(model, "active_peft_config", None), "graph", None) == "input"


def load_predictor(
    folder: str | Path,
    *,
    backbone: str | Path | None = None,
    beams: int | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    device: str = "auto",
    int8: bool = False,
    index: str | Path | RetrievalIndex | None = None,
    retrieval: bool = True,
    force: bool = False,
) -> Predictor:
    """Load an adapter from `train`, or one run of `bench`. Call the result with a list of strings.

    Args:
        backbone: Where the adapter's backbone is, if it has moved.
        beams, batch_size: By default, as suits the settings of training.
        precision: `auto` is float32 for an adapter that was trained so, and otherwise the hardware's best.
        device: `cpu`, `cuda`, `mps`, or `auto` for the accelerator if there is one.
        int8: On an x86 CPU, multiply in eight bits. It is faster, and changes some predictions.
        index: For a method with retrieval. By default the file that training wrote beside the folder.
        retrieval: If false, such an adapter predicts without any index.
        force: Load it even though it did no better on validation rows than an answer that needs no model.

    Raises:
        InputError: The folder is damaged, its training failed or has not finished, the backbone differs, or
            its index is missing.
    """
    folder, ranks = Path(folder).expanduser(), Ranks(device)
    card = Card.read(folder)
    card.require_useful(folder, force)
    if index is not None and not (retrieval and card.retrieves):
        raise InputError(
            f"--index is for a method with retrieval, and {card.base_method} is to predict without"
        )
    found = ranks.each(lambda: open_index(folder, card, index)) if retrieval and card.retrieves else None
    if precision == "auto" and card.settings["precision"] == "float32":
        precision = "float32"
    name = str(folder if card.trains == "everything" else backbone or card.backbone)
    precision = resolve_precision(precision, ranks.device, name)
    placement = Placement(precision, ranks.device, card.settings.get("load_in_4bit", False))
    if int8 and placement.in_4bit:
        raise InputError(f"{folder} was trained on 4-bit weights, so it cannot have --int8")
    model, loaded = ranks.each(lambda: load_trained(folder, card, name, None, placement))
    prepare_to_predict(model, precision, ranks.device, int8)
    scrambled = card.base_method in METHODS and METHODS[card.base_method].graphs == "scrambled"
    return Predictor(
        Evaluator(
            model=model.eval(),
            codec=loaded.codec,
            collator=replace(loaded.collator, scrambled=scrambled),
            task=card.task,
            reads_graphs=reads_graphs(model),
            precision=precision,
            ranks=ranks,
            beams=beams or card.beams,
            trained_batch_size=card.settings["batch_size"] // card.settings["accumulation"],
            batch_size=batch_size,
            guidance=card.guidance or Guidance(),
            calibration=card.calibration,
        ),
        found,
    )
