"""What each use of a neighbour's answer adds to LoRA, on validation rows. Run it again to resume.

python benchmarks/retrieval_uses.py BACKBONE TASK DATA OUT [--steps 300] [--rows 600] [--length 448]

One adapter trains on the rows as they are. Another is shown the adapted answer and its similarity before each
input, which the package does not offer. The thresholds are fitted on two thirds of the rows and applied to
the rest, for each third in turn.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from peft_struct import Guidance, Options, RetrievalIndex, load_predictor, train_adapter
from peft_struct.metrics import score
from peft_struct.progress import Monitor
from peft_struct.retrieval.guidance import BONUSES, fit_guidance
from peft_struct.retrieval.neighbours import Neighbour, Neighbours, answers_of
from peft_struct.tasks import Example, load_task

FOLDS = 3
BATCH_SIZE = 8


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


def shown(row: Example, neighbour: Neighbour | None) -> Example:
    hint = f"near {int(10 * neighbour.similarity)}: {neighbour.answer}" if neighbour else "near 0:"
    return replace(row, source=f"{hint} input: {row.source}")


def write_table(path: Path, rows: Sequence[Example]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"source": row.source, "target": row.target}) + "\n" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("backbone", "task", "data"):
        parser.add_argument(name)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--length", type=int, help="the most tokens of an input, and of an answer")
    parser.add_argument("--plain", type=Path, help="the first adapter, if `train` or `bench` has made it")
    given = parser.parse_args()
    data = load_task(given.task, given.data, limit=given.steps * BATCH_SIZE, eval_limit=given.rows)
    task, keys, references = data.task, data.task.metrics[:2], [row.target for row in data.validation]
    index = RetrievalIndex(
        ((row.source, row.target, row.origin) for row in load_task(given.task, given.data).train),
        task.source_language,
        task.target_language,
    )
    splits = {"train": data.train, "valid": data.validation}
    found = {
        split: [index.nearest(row.source, row.origin, avoid=row.source) for row in rows]
        for split, rows in splits.items()
    }
    neighbours, target_length = found["valid"], given.length or task.target_length

    def report(name: str, texts: list[str], seconds: float = 0) -> None:
        scores = (f"{key} {value:.1f}" for key, value in score(keys, texts, references).items())
        speed = f"{1000 * seconds / len(texts):.0f} ms a row" if seconds else ""
        print(f"{name:<28}", *scores, speed, flush=True)

    print(f"{task.name}: {len(index):,} rows in the index, {len(references):,} scored")
    report("copy", [row.source for row in data.validation])
    report("nearest", answers_of(neighbours))
    for name in ("shown", "plain"):
        is_shown = name == "shown"
        tables = {
            split: list(map(shown, rows, found[split])) if is_shown else rows
            for split, rows in splits.items()
        }
        write_table(given.out / name / "train.jsonl", tables["train"])
        write_table(given.out / name / "valid.jsonl", tables["valid"])
        options = Options(
            backbone=given.backbone,
            task="generation",
            data=given.out / name,
            max_steps=given.steps,
            batch_size=BATCH_SIZE,
            eval_every=given.steps,
            eval_limit=BATCH_SIZE,  # the last step is kept, so nothing is chosen on them
            beams=1,
            source_length=(given.length or task.source_length) + target_length * is_shown,
            target_length=target_length,
        )
        adapter = None if is_shown else given.plain
        if adapter is None:
            adapter, _ = train_adapter(options, method="lora", out=given.out / f"{name}-adapter", quiet=True)
        evaluator = load_predictor(adapter)._evaluator
        rows, written = list(map(evaluator.encode, tables["valid"], neighbours)), {}
        for bonus in (0, *BONUSES):
            began = time.perf_counter()
            outputs = replace(evaluator, guidance=Guidance(0, bonus)).outputs(rows, Monitor(quiet=True))
            written[bonus] = [each.value for each in outputs]
            report(f"{name}, always a bonus of {bonus:g}", written[bonus], time.perf_counter() - began)
        unsteered = dict.fromkeys(written, written[0])
        report(f"{name}, standing in", held_out(unsteered.__getitem__, neighbours, references, keys))
        report(f"{name}, and steering", held_out(written.__getitem__, neighbours, references, keys))
        (given.out / f"{name}.json").write_text(json.dumps({"neighbours": neighbours, "outputs": written}))


if __name__ == "__main__":
    main()
