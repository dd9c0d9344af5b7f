"""A run's predictions for the test rows, one JSON object a line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from peft_struct.errors import InputError
from peft_struct.storage import replacing
from peft_struct.tasks import Example
from peft_struct.tasks.kinds.base import Output

if TYPE_CHECKING:
    from peft_struct.retrieval.neighbours import Neighbours


def write_predictions(
    path: Path, rows: Sequence[Example], outputs: list[Output], neighbours: "Neighbours"
) -> None:
    records = (
        {"source": row.source, "second": row.second, "reference": row.target, "prediction": value}
        | {"probability": probability, "unfinished": unfinished}
        | ({"neighbour": neighbour.name, "similarity": neighbour.similarity} if neighbour else {})
        for row, (value, probability, unfinished), neighbour in zip(
            rows, outputs, neighbours or [None] * len(rows), strict=True
        )
    )
    write_lines(path, (json.dumps(record) + "\n" for record in records))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(lines)


def read_predictions(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                yield {"second": row.get("second")} | {
                    key: row[key] for key in ("source", "reference", "prediction")
                }
            except (ValueError, KeyError, AttributeError) as error:
                raise InputError(f"{path} is damaged: line {number} is not a row of predictions") from error
