"""What a task is, and what its rows look like."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from peft_struct.tasks.kinds.base import Kind


@dataclass(frozen=True, slots=True)
class Example:
    """One row. `second` is the other half of a pair.

    `target` is text, an index into `Task.labels`, a tuple of those, or a score. Empty text is no answer.
    `origin` says where a row with a text answer is from, as `FILE:LINE` or as `train:NUMBER`.
    For `varmisuse:locate`, `target` is as in `metrics.location`, and `fields` has those that the code sees.
    """

    source: str
    target: Any
    second: str | None = None
    origin: str = field(default="", compare=False, repr=False)
    fields: str = field(default="", repr=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,) if self.second is None else (self.source, self.second)

    @property
    def texts(self) -> tuple[str, ...]:
        return (*self.inputs, self.target) if isinstance(self.target, str) else self.inputs


@dataclass(frozen=True)
class Task:
    """Everything about a task but its rows.

    Attributes:
        kind: The name of its kind, a key of `KINDS`. `behaviour` is that kind.
        source_language, target_language: None is natural language.
        metrics: The headline first.
        source_length, target_length: In tokens. `target_length` is 0 where the answer is no text.
        labels: The names of the classes. Of two, the second is the positive one.
        paired: Each row has a second input.
        summarizes: The model is never shown a docstring or a comment.
        twins: Each even row and the next belong together, in samples and in batches.
        dedents: Each source is moved to the left margin.
        collapses: Each run of white space in a source becomes one space.
        chats: The source is a user's message in the backbone's chat template, and the target its answer.
        side_length: The most tokens of each input of a pair, if there is a limit beside `source_length`.
        score_range: The mean and standard deviation of scores. The model predicts them in those units.
    """

    name: str
    kind: str
    source_language: str | None
    target_language: str | None
    metrics: tuple[str, ...]
    source_length: int
    target_length: int
    labels: tuple[str, ...] = ()
    paired: bool = False
    summarizes: bool = False
    twins: bool = False
    dedents: bool = False
    collapses: bool = False
    side_length: int | None = None
    score_range: tuple[float, ...] = ()
    chats: bool = False

    @property
    def behaviour(self) -> "Kind":
        from peft_struct.tasks.kinds import KINDS

        return KINDS[self.kind]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Task":
        """The inverse of `dataclasses.asdict`, after a trip through JSON. Version 1 has no `paired`."""
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        return cls(**{"paired": fields["kind"] == "pair", **values})


class Lazy(Sequence[Any]):
    """A sequence whose items are made when they are asked for."""

    def __init__(self, length: int, make: Callable[[int], Any]) -> None:
        self._numbers, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        number = self._numbers[index]
        return list(map(self._make, number)) if isinstance(number, range) else self._make(number)


@dataclass
class TaskData:
    """A task with its rows. As a reader gives them, a split may be absent and a target empty.

    `notes` are sentences for the user on how the rows were chosen. `hashes` has the SHA-256 of each
    split's rows as they stand here. `official_test` is true only for a benchmark's whole test split.
    `parsed` has the sources that were seen to parse while they were prepared, which spares the audit that.
    """

    task: Task
    train: Sequence[Example]
    validation: Sequence[Example] = ()
    test: Sequence[Example] = ()
    notes: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    official_test: bool = False
    parsed: set[str] = field(default_factory=set, repr=False, compare=False)

    @property
    def splits(self) -> dict[str, Sequence[Example]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}
