"""The data, settings and checks that every run of one command shares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peft_struct.backbones.layout import head_modules
from peft_struct.backbones.loading import read_config
from peft_struct.errors import InputError
from peft_struct.speed.allocator import keep_few_kernels
from peft_struct.tasks import Example, exemplar_snippets
from peft_struct.tasks.collation import Row
from peft_struct.tasks.prepared import StoredRows
from peft_struct.tasks.records import Lazy
from peft_struct.training.adapting import require_fit
from peft_struct.training.backbone import Backbone
from peft_struct.training.evaluation import Evaluator, score_values
from peft_struct.training.look_up import LookUp
from peft_struct.training.methods import Method
from peft_struct.training.placement import Placement
from peft_struct.training.runtime import Runtime
from peft_struct.training.settings import Settings

_COUNTS = {
    "cut": "Rows cut to length",
    "partly_parsed": "Rows only partly parsed",
    "unwritable_targets": "Targets that the tokenizer cannot write",
}


class Experiment:
    """Making one encodes the rows, and refuses whatever would otherwise fail after hours of training.

    The backbone that it loads for that is drawn from `seed`, and serves the first run with that seed.
    `task` has the lengths in use, and `findings` is the `data` of results.json.
    """

    def __init__(
        self, settings: Settings, stored: StoredRows, methods: Sequence[Method], seed: int, runtime: Runtime
    ) -> None:
        self.settings, self.stored, self.data, self.runtime = settings, stored, stored.data, runtime
        if settings.batch_size < runtime.ranks.count * settings.accumulation:
            raise InputError(
                f"a batch of {settings.batch_size} cannot be shared among {runtime.ranks.count} ranks times "
                f"{settings.accumulation} accumulation passes; raise --batch-size"
            )
        self.look_up = LookUp(stored, runtime)
        keep_few_kernels()  # the untuned model runs before `speed_up` would see to it
        lengths = {
            name: getattr(settings, name) for name in ("source_length", "target_length", "side_length")
        }
        asked, notes = replace(self.data.task, **lengths, chats=settings.chat_template), list(self.data.notes)
        self.exemplars = exemplar_snippets(self.data) if any(each.exemplar for each in methods) else ([], "")
        config = read_config(settings.backbone)
        self.task_type = asked.behaviour.task_type(config)
        for method in {method.base_name: method for method in methods}.values():
            require_fit(config, method, self.task_type, settings)
        self._first_placement = self.placement(methods[0])
        backbone = Backbone.load(settings.backbone, asked, self.task_type, seed, None, self._first_placement)
        self._unused_backbone: Backbone | None = backbone
        self.task, self.codec, self._collator = backbone.task, backbone.codec, backbone.collator
        self.fingerprint, self._has_head = backbone.fingerprint(), bool(head_modules(backbone.model))
        for method in methods:
            if method.virtual_tokens:
                backbone.require_room(method.name, method.virtual_tokens)
        self.encoded = stored.encode(self.codec, self.task)
        sizes = {split: len(rows) for split, rows in self.data.splits.items()}
        lost, total = sum(self.encoded.counts["unwritable_targets"].values()), sum(sizes.values())
        if 2 * lost > total:
            raise InputError(
                f"the tokenizer of {settings.backbone} cannot write {lost:,} of the {total:,} targets of "
                f"{self.task.name}; it lacks some of their characters, or loses white space that is syntax. "
                "Choose a backbone that keeps them, such as codet5"
            )
        self.encoded.rows("train", any(method.graphs for method in methods))
        if asked.source_language is None and any(
            method.base_name == "pass-tuning-plus" for method in methods
        ):
            notes.append("The inputs are not code, so pass-tuning-plus reads an exemplar's graph.")
        notes += asked.behaviour.notes(self.data.validation)
        if self.task.chats:
            notes.append("Each source is a user's message in the backbone's chat template.")
        if replace(self.task, chats=asked.chats) != asked:
            target = f" and {self.task.target_length} target" if self.task.target_length else ""
            notes.append(
                f"The backbone has positions for {self.task.source_length} source{target} tokens, "
                "so rows are cut there."
            )
        self.findings: dict[str, Any] = {
            "hashes": self.data.hashes,
            "rows": sizes,
            "notes": notes,
            "official_test": self.data.official_test,
            **self.encoded.counts,
            **stored.audit,
        }

    @property
    def steps(self) -> int:
        return self.settings.steps(len(self.data.train))

    def trains(self, method: Method) -> bool:
        return self._has_head or method.trains != "head"

    def placement(self, method: Method) -> Placement:
        precision = "float32" if method.trains == "everything" else self.settings.precision
        return Placement(precision, self.runtime.ranks.device, self.settings.load_in_4bit)

    def backbone(self, seed: int, method: Method) -> Backbone:
        """A backbone that no run has changed."""
        unused, self._unused_backbone = self._unused_backbone, None
        placement = self.placement(method)
        if unused and unused.seed == seed and (placement == self._first_placement or not unused.is_placed):
            return unused
        del unused
        return Backbone.load(self.settings.backbone, self.task, self.task_type, seed, None, placement)

    def rows(self, split: str, method: Method, draw: str = "") -> Sequence[Row]:
        rows = self.encoded.rows(split, bool(method.graphs), draw)
        if split == "train" or not method.retrieves:
            return rows
        neighbours = self.look_up.neighbours(split)[0]
        return Lazy(len(rows), lambda number: replace(rows[number], neighbour=neighbours[number]))

    def validation_sample(self, method: Method) -> tuple[list[Row], list[Example]]:
        """The rows that are scored during training: all of them, or the same sample for every run."""
        rows, examples = self.rows("validation", method), self.data.validation
        numbers = sorted(
            np.random.RandomState(0).permutation(len(rows))[: self.settings.validation_rows].tolist()
        )
        return [rows[number] for number in numbers], [examples[number] for number in numbers]

    def evaluator(self, model: Any, method: Method) -> Evaluator:
        settings = self.settings
        return Evaluator(
            model=model,
            codec=self.codec,
            collator=replace(self._collator, scrambled=method.graphs == "scrambled"),
            task=self.task,
            reads_graphs=method.graphs is not None,
            precision=settings.precision,
            ranks=self.runtime.ranks,
            beams=settings.beams,
            trained_batch_size=settings.batch_size // settings.accumulation,
        )

    def baseline(self, examples: Sequence[Example]) -> tuple[str, dict[str, float]]:
        """A way to answer without a model, and its scores on `examples`."""
        name, values = self.task.behaviour.baseline(self.task, self.data.train, examples)
        return name, score_values(self.task, values, examples)

    def announce(self) -> None:
        """Say what is about to be trained on, and what was found in the rows."""
        findings, settings, ranks = self.findings, self.settings, self.runtime.ranks

        def by_split(counts: dict[str, int]) -> str:
            return ", ".join(f"{count:,} {split}" for split, count in counts.items())

        lines = [
            f"{settings.task} on {settings.backbone}: {by_split(findings['rows'])} rows.",
            *findings["notes"],
        ]
        lines += [
            f"{title}: {by_split(findings[key])}."
            for key, title in _COUNTS.items()
            if any(findings[key].values())
        ]
        if overlap := findings["train_test_overlap"]["inputs"]:
            lines.append(f"Test rows whose input is also in the training split: {overlap:,}.")
        where = f"{ranks.count} {ranks.device.type} ranks" if ranks.count > 1 else ranks.device
        lines.append(f"{self.steps:,} steps of {settings.batch_size} rows, {settings.precision}, {where}.")
        for line in lines:
            self.runtime.monitor.note(line)
