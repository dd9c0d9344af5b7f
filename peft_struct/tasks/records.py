"""What a task is, and what its rows look like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["generation", "classification", "pair"]


@dataclass(frozen=True, slots=True)
class Example:
    """One row. `target` is text, or an index into `Task.labels`; `second` is the other half of a pair."""

    source: str
    target: str | int
    second: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,) if self.second is None else (self.source, self.second)

    @property
    def texts(self) -> tuple[str, ...]:
        return (*self.inputs, self.target) if isinstance(self.target, str) else self.inputs


@dataclass(frozen=True)
class Task:
    """Everything about a task but its rows.

    A language of None is natural language. `metrics` has the headline first. The lengths are in
    tokens, and `target_length` is 0 where the target is a label. Of two labels, the second is the
    positive class. A task that `summarizes` never shows the model a docstring or a comment.
    One that `dedents` moves each source to the left margin. In one with `twins`, each even row and
    the next belong together, in samples and in batches.
    """

    name: str
    kind: Kind
    source_language: str | None
    target_language: str | None
    metrics: tuple[str, ...]
    source_length: int
    target_length: int
    labels: tuple[str, ...] = ()
    summarizes: bool = False
    twins: bool = False
    dedents: bool = False

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Task":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        return cls(**{**fields, "metrics": tuple(fields["metrics"]), "labels": tuple(fields["labels"])})


@dataclass
class Splits:
    """Rows as a reader found them. A split may be absent, and a target empty."""

    task: Task
    train: Sequence[Example]
    validation: Sequence[Example] = ()
    test: Sequence[Example] = ()
    notes: list[str] = field(default_factory=list)
    official_test: bool = False


@dataclass
class TaskData:
    """A task with rows ready for a model.

    `notes` are sentences for the user on how the rows were chosen. `hashes` has the SHA-256 of each
    split's rows as they stand here. `official_test` is true only for a benchmark's whole test split.
    """

    task: Task
    train: list[Example]
    validation: list[Example]
    test: list[Example]
    notes: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    official_test: bool = False
