"""What each use of a neighbour's answer adds to a trained adapter, on validation rows.

python benchmarks/retrieval_uses.py ADAPTER DATA [--rows 600]

The thresholds are fitted on two thirds of the rows and applied to the rest, for each third in turn.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from peft_struct import Guidance, RetrievalIndex, load_predictor
from peft_struct.metrics import score
from peft_struct.progress import Monitor
from peft_struct.retrieval.guidance import BONUSES, fit_guidance
from peft_struct.retrieval.neighbours import Neighbours, answers_of
from peft_struct.tasks import load_task

FOLDS = 3


def held_out(
    written: Callable[[float], list[str]],
    neighbours: Neighbours,
    references: list[str],
    keys: tuple[str, ...],
) -> list[str]:
    """`written` gives the model's outputs under a bonus."""
    outputs = list(written(0))
    for fold in range(FOLDS):

        def others(values: list, fold: int = fold) -> list:
            return [value for at, value in enumerate(values) if at % FOLDS != fold]

        guidance = fit_guidance(
            lambda each: others(written(each.bonus)), others(list(neighbours)), others(references), keys
        )
        uses = {"answer": answers_of(neighbours), "steering": written(guidance.bonus), "draft": written(0)}
        for at in range(fold, len(outputs), FOLDS):
            outputs[at] = uses[guidance.use(neighbours[at]) if neighbours[at] else "draft"][at]
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=600)
    given = parser.parse_args()
    evaluator = load_predictor(given.adapter, beams=1, retrieval=False)._evaluator
    task, keys = evaluator.task, evaluator.task.metrics[:2]
    data = load_task(task.name, given.data, eval_limit=given.rows)
    index = RetrievalIndex(
        ((row.source, row.target) for row in data.train), task.source_language, task.target_language
    )
    neighbours = [index.nearest(row.source, avoid=row.source) for row in data.validation]
    rows, references = (
        list(map(evaluator.encode, data.validation, neighbours)),
        [row.target for row in data.validation],
    )
    print(f"{task.name}: {len(index):,} rows in the index, {len(rows):,} scored")
    written = {}
    for bonus in (0, *BONUSES):
        began = time.perf_counter()
        outputs = replace(evaluator, guidance=Guidance(0, bonus)).outputs(rows, Monitor(quiet=True))
        written[bonus] = [each.value for each in outputs]
        print(f"With a bonus of {bonus:g}: {1000 * (time.perf_counter() - began) / len(rows):.0f} ms a row")
    for name, texts in {
        "copy": [row.source for row in data.validation],
        "nearest": answers_of(neighbours),
        "the model": written[0],
        "with standing in": held_out(lambda _: written[0], neighbours, references, keys),
        "and with steering": held_out(written.__getitem__, neighbours, references, keys),
    }.items():
        print(f"{name:<18}", *(f"{key} {value:.1f}" for key, value in score(keys, texts, references).items()))


if __name__ == "__main__":
    main()
