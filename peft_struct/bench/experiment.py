"""The data, settings and checks that every run of one command shares."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from peft_struct.backbones.families import head_modules
from peft_struct.backbones.loading import read_config, require_adaptable
from peft_struct.bench.backbone import Backbone, choose_task_type
from peft_struct.bench.methods import METHODS, method_for
from peft_struct.bench.settings import Options, Settings, resolve_settings, row_limits
from peft_struct.errors import InputError
from peft_struct.running.precision import resolve_precision
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks
from peft_struct.tasks import Task, TaskData, audit, exemplar_snippets, load_task
from peft_struct.tasks.collation import Collator, Row, encode_example


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    data: TaskData
    task: Task  # with the lengths in use
    task_type: str
    fingerprint: str
    has_head: bool
    outputs: int  # how many classes or tokens the model chooses among
    rows: list[Row]  # the training split
    collators: dict[str, Collator]  # by method
    findings: dict[str, Any]  # results.json's `data`
    checkpoint_seconds: float
    ranks: Ranks
    monitor: Monitor

    @property
    def steps(self) -> int:
        return self.settings.steps(len(self.rows))

    def trains(self, method: str) -> bool:
        return self.has_head or METHODS[method].trains != "head"


def load_data(
    options: Options, preset: str, ranks: Ranks, *, needs_test: bool = True
) -> tuple[Settings, TaskData]:
    limit, eval_limit = row_limits(options, preset)
    data = load_task(
        options.task,
        options.data,
        limit=limit,
        eval_limit=eval_limit or sys.maxsize,
        max_chars=options.max_chars,
        columns=options.columns,
        language=options.language,
        target_language=options.target_language,
        labels=options.labels,
        needs_test=needs_test,
    )
    return resolve_settings(
        options, preset, data.task, resolve_precision(options.precision, ranks.device, str(options.backbone))
    ), data


def prepare(
    settings: Settings,
    data: TaskData,
    methods: list[str],
    checkpoint_seconds: float,
    ranks: Ranks,
    monitor: Monitor,
) -> Experiment:
    """Encode the rows, and refuse now whatever would otherwise fail after hours of training."""
    if settings.batch_size < ranks.count * settings.accumulation:
        raise InputError(
            f"a batch of {settings.batch_size} cannot be shared among {ranks.count} ranks times "
            f"{settings.accumulation} accumulation passes; raise --batch-size"
        )
    recipes = {method: method_for(method, data.task.source_language) for method in methods}
    if any(recipe.retrieval for recipe in recipes.values()):
        exemplar_snippets(data)
    asked = replace(data.task, source_length=settings.source_length, target_length=settings.target_length)
    config = read_config(settings.backbone)
    if any(METHODS[method].config for method in methods):
        require_adaptable(config)
    backbone = Backbone.load(settings.backbone, asked, choose_task_type(config, asked))
    task = backbone.fitted_task()
    backbone = replace(backbone, task=task)
    notes = list(data.notes)
    if "pass-tuning-plus" in recipes and task.source_language is None:
        notes.append("The inputs are not code, so pass-tuning-plus reads an exemplar's graph.")
    if task != asked:
        lengths = f"{task.source_length} source" + (
            f" and {task.target_length} target" if task.target_length else ""
        )
        notes.append(f"The backbone has positions for {lengths} tokens, so rows are cut there.")

    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    sizes = {split: len(examples) for split, examples in splits.items()}
    unwritable = _unwritable_targets(backbone, splits, settings.backbone)
    rows: dict[str, list[Row]] = {split: [] for split in splits}
    for split, examples in splits.items():
        with monitor.bar(f"encoding {split} rows", len(examples)) as update:
            for example in examples:
                rows[split].append(
                    encode_example(backbone.codec, example, task.source_length, task.target_length)
                )
                update(len(rows[split]), "")
    findings = {
        "hashes": data.hashes,
        "rows": sizes,
        "notes": notes,
        "official_test": data.official_test,
        "cut": {split: sum(row.cut for row in encoded) for split, encoded in rows.items()},
        "unwritable_targets": unwritable,
        **audit(data),
    }
    return Experiment(
        settings=settings,
        data=data,
        task=task,
        task_type=backbone.task_type,
        fingerprint=backbone.fingerprint(),
        has_head=bool(head_modules(backbone.model)),
        outputs=len(task.labels) or len(backbone.tokenizer),
        rows=rows["train"],
        collators={method: backbone.collator(method) for method in methods},
        findings=findings,
        checkpoint_seconds=checkpoint_seconds,
        ranks=ranks,
        monitor=monitor,
    )


def _unwritable_targets(backbone: Backbone, splits: dict[str, Any], name: str) -> dict[str, int]:
    language = backbone.task.target_language
    counts = {
        split: sum(
            isinstance(row.target, str) and not backbone.codec.can_write(row.target, language) for row in rows
        )
        for split, rows in splits.items()
    }
    lost, total = sum(counts.values()), sum(map(len, splits.values()))
    if 2 * lost > total:
        raise InputError(
            f"the tokenizer of {name} cannot write {lost:,} of the {total:,} targets of "
            f"{backbone.task.name}; it lacks some of their characters, or loses white space that is syntax. "
            "Choose a backbone that keeps them, such as codet5"
        )
    return counts


def announce(experiment: Experiment) -> None:
    """Say what is about to be trained on, and what was found in the rows."""
    findings, settings, ranks = experiment.findings, experiment.settings, experiment.ranks

    def by_split(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {split}" for split, count in counts.items())

    lines = [
        f"{settings.task} on {settings.backbone}: {by_split(findings['rows'])} rows.",
        *findings["notes"],
    ]
    for key, title in (
        ("cut", "Rows cut to length"),
        ("partly_parsed", "Rows only partly parsed"),
        ("unwritable_targets", "Targets that the tokenizer cannot write"),
    ):
        if any(findings[key].values()):
            lines.append(f"{title}: {by_split(findings[key])}.")
    if overlap := findings["train_test_overlap"]["inputs"]:
        lines.append(f"Test rows whose input is also in the training split: {overlap:,}.")
    where = f"{ranks.count} {ranks.device.type} ranks" if ranks.count > 1 else ranks.device
    lines.append(f"{experiment.steps:,} steps of {settings.batch_size} rows, {settings.precision}, {where}.")
    for line in lines:
        experiment.monitor.note(line)
