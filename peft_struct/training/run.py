"""Training one adapter into a folder: the `train` command, and the first half of each `bench` run."""

import math
import random
import shutil
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from peft_struct.backbones.checkpoints import public_name, remember
from peft_struct.backbones.plbart import language_codes
from peft_struct.errors import DivergedError, InputError
from peft_struct.methods.pass_tuning.batch_graphs import Readers
from peft_struct.retrieval import initialize_prefix
from peft_struct.retrieval.guidance import Guidance
from peft_struct.storage import require_same, require_same_inputs, require_same_template
from peft_struct.tasks.collation import Row
from peft_struct.training.adapter import (
    CARD,
    UNFINISHED,
    Card,
    head_parameters,
    load_trained,
    public_settings,
    save_weights,
)
from peft_struct.training.adapting import adapt
from peft_struct.training.backbone import Backbone
from peft_struct.training.batch_order import training_batches
from peft_struct.training.checkpoint import History
from peft_struct.training.evaluation import Evaluator, score_values
from peft_struct.training.experiment import Experiment
from peft_struct.training.hardware import versions
from peft_struct.training.memory import PeakMemory
from peft_struct.training.methods import METHODS, Method
from peft_struct.training.precision import move_to_device, prepare_to_predict
from peft_struct.training.settings import PROTOCOL, Settings, changed_in_protocol_3
from peft_struct.training.trainer import Job, ResumableTrainer, trainable_parameters

CURVE_POINTS = 100


class Run:
    """One method with one seed and rate. Making one claims the folder, or finds the same run in it.

    `logs` is the folder for trackers, whose files name paths and so lie outside the adapter's.
    """

    def __init__(
        self, experiment: Experiment, method: Method, seed: int, rate: float | None, folder: Path, logs: Path
    ) -> None:
        self._experiment, self._method, self._folder, self._logs = experiment, method, folder, logs
        self._ranks, self._monitor = experiment.runtime.ranks, experiment.runtime.monitor
        self._checkpoint = folder / UNFINISHED / "checkpoint.safetensors"
        self._model: Any = None
        self._memory: PeakMemory | None = None
        wanted = Card(
            backbone=public_name(experiment.settings.backbone),
            backbone_fingerprint=experiment.fingerprint,
            task_type=experiment.task_type,
            task=experiment.task,
            method=method.name,
            seed=seed,
            learning_rate=rate,
            settings=public_settings(experiment.settings),
            data_hashes=experiment.data.hashes,
            language_codes=language_codes(experiment.codec.tokenizer),
        )
        self.card = self._ranks.first(lambda: self._begin(wanted))

    @cached_property
    def _backbone(self) -> Backbone:
        backbone = self._ranks.each(lambda: self._experiment.backbone(self.card.seed, self._method))
        # From here on, and not from the run's start, since the first run's backbone was loaded before it.
        self._memory = PeakMemory(self._ranks.device, backbone.resident_bytes).start()
        return backbone

    def peak_memory_bytes(self) -> int:
        """The most that any rank has used for this run, in this process."""
        return max(self._ranks.gather(self._memory.bytes if self._memory else 0))

    def _begin(self, wanted: Card) -> Card:
        folder = self._folder
        remember(self._experiment.settings.backbone)
        if (folder / CARD).exists():
            card = Card.read(folder)
            stored = {
                name: value
                for name, value in public_settings(Settings(**card.settings)).items()
                if name in card.settings
            }
            require_same(folder, stored | card.identity, wanted.settings | wanted.identity)
            require_same_inputs(
                folder,
                (card.data_hashes, wanted.data_hashes),
                (card.backbone_fingerprint, wanted.backbone_fingerprint),
            )
            require_same_template(folder, card.task.chats, wanted.task.chats)
            if card.training is not None:
                if card.format_version == 1:
                    self._monitor.note(
                        f"{folder} is kept from an earlier release, so it is not fit to be published."
                    )
                return card
            has_changed = card.format_version < 3 and changed_in_protocol_3(card.method, card.task.kind)
            if has_changed or (card.format_version == 1 and self._method.exemplar):
                # Its weights fit another model, or an exemplar with names.
                shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
            wanted = replace(wanted, untuned=card.untuned)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "error.txt").unlink(missing_ok=True)  # where format version 1 kept a traceback
        wanted.write(folder)
        (folder / UNFINISHED).mkdir(exist_ok=True)
        return wanted

    def score_untuned(self, beams: int) -> dict[str, float] | None:
        """The backbone's scores on the validation split. After training, only those on record."""
        if self.card.untuned is None and self.card.training is None:
            experiment, none = self._experiment, METHODS["none"]
            evaluator = experiment.evaluator(self._backbone.model.to(self._ranks.device), none)
            outputs = replace(evaluator, beams=beams).outputs(
                experiment.rows("validation", none), self._monitor
            )
            scores = score_values(
                experiment.task, [each.value for each in outputs], experiment.data.validation
            )
            self.card = replace(self.card, untuned=scores)
            self._ranks.first(lambda: self.card.write(self._folder))
        return self.card.untuned

    def train(self) -> dict[str, Any]:
        """Train the adapter, or resume it. Returns its card's `training`."""
        if self.card.training is None:
            try:
                self._train()
            except (DivergedError, InputError) as error:
                if isinstance(error, DivergedError) or not self._checkpoint.exists():
                    self._ranks.first(self._abandon)
                raise
        self._ranks.first(lambda: shutil.rmtree(self._folder / UNFINISHED, ignore_errors=True))
        return dict(self.card.training or {})

    def evaluator(self) -> Evaluator:
        """For the trained model, which is loaded unless it was trained just now."""
        evaluator = self._experiment.evaluator(self._finished_model, self._method)
        return replace(
            evaluator, guidance=self.card.guidance or Guidance(), calibration=self.card.calibration
        )

    @cached_property
    def _finished_model(self) -> Any:
        settings, model = self._experiment.settings, self._model
        if model is None:
            same_tokens = self.card.language_codes == language_codes(self._experiment.codec.tokenizer)
            fresh = self._backbone if same_tokens and self._method.trains != "everything" else None
            model, _ = self._ranks.each(
                lambda: load_trained(
                    self._folder,
                    self.card,
                    settings.backbone,
                    fresh,
                    self._experiment.placement(self._method),
                )
            )
        self._ranks.each(lambda: prepare_to_predict(model, settings.precision, self._ranks.device))
        return model

    @property
    def beams(self) -> int | None:
        """Those that were chosen on validation rows, if any were."""
        return (self.card.training or {}).get("beams")

    def keep(self, **choices: Any) -> None:
        """Write what was chosen on validation rows into the card."""
        if any((self.card.training or {}).get(name) != value for name, value in choices.items()):
            self.card = replace(self.card, training=(self.card.training or {}) | choices)
            self._ranks.first(lambda: self.card.write(self._folder))

    def fit_retrieval(self, beams: int) -> Guidance:
        """Choose on validation rows how far to follow a neighbour's answer, unless that was done."""
        guidance = self.card.guidance
        if guidance is None:
            rows, examples = self._experiment.validation_sample(self._method)
            guidance = replace(self.evaluator(), beams=beams).fitted(rows, examples, self._monitor)
            self.keep(guidance=asdict(guidance))
        self._monitor.note(f"{guidance}.")
        return guidance

    def _abandon(self) -> None:
        """Leave the folder free for another learning rate or config."""
        shutil.rmtree(self._folder / UNFINISHED)
        (self._folder / CARD).unlink()

    def _train(self) -> None:
        experiment, ranks, history, failure = self._experiment, self._ranks, History(), None
        method = self._method.without_retrieval()
        self._model, facts = ranks.each(self._adapt)
        ranks.each(lambda: move_to_device(self._model, experiment.settings.precision, ranks.device))
        if self.card.learning_rate is not None and facts["trainable_parameters"]:
            history = ResumableTrainer(self._model, self._job(), experiment.runtime, self._memory).run()
            _require_convergence(history, experiment.task.behaviour.ruined_loss(experiment.codec))
            failure = history.best["failure"]
        evaluator, rows = experiment.evaluator(self._model, method), experiment.rows("validation", method)
        predict = partial(evaluator.outputs, rows, self._monitor)
        if calibration := experiment.task.behaviour.calibrate(predict, experiment.data.validation):
            facts["calibration"] = calibration
        peak = max(self.peak_memory_bytes(), *ranks.gather(history.peak_memory_bytes))
        steps, timed = len(history.losses), len(history.losses) - history.untimed_steps
        if 0 < steps < experiment.steps and not history.divergence:
            self._monitor.note(
                f"{self._monitor.heading} stopped early, at step {steps:,} of {experiment.steps:,}"
            )
        window = max(1, -(-steps // CURVE_POINTS))
        training = facts | {
            "protocol": PROTOCOL,
            "steps": steps,
            "best_step": history.best["step"] if steps else None,
            "validation_metrics": history.best.get("metrics") if steps else None,
            "failure": failure,
            "divergence": history.divergence,
            "peak_memory_bytes": peak,
            "train_seconds": history.seconds,
            "train_examples_per_second": timed * experiment.settings.batch_size / history.seconds
            if timed
            else None,
            "loss_curve": [
                [min(start + window, steps), round(fmean(history.losses[start : start + window]), 6)]
                for start in range(0, steps, window)
            ],
            "validation_curve": [
                [each["step"], each["score"], round(each["loss"], 6)] for each in history.validations
            ],
            "versions": versions(),
        }

        def finish() -> Card:
            size = save_weights(self._folder, self._method.trains, self._model, self._backbone.tokenizer)
            card = replace(self.card, training=training | {"adapter_bytes": size})
            card.write(self._folder)
            return card

        self.card = ranks.first(finish)

    def _adapt(self) -> tuple[Any, dict[str, Any]]:
        """The model as it stands before the first step, and facts about it."""
        experiment, method, backbone, facts = self._experiment, self._method, self._backbone, {}
        model, settings = backbone.model, experiment.settings
        random.seed(self.card.seed)
        torch.manual_seed(self.card.seed)
        torch.set_rng_state(backbone.random_state)
        if method.config is not None:
            language = (
                None if method.graphs != "true" else _readable(backbone, experiment.task.source_language)
            )
            model = adapt(
                model if backbone.is_placed else model.cpu(), method, experiment.task_type, settings, language
            )
        elif method.trains == "head":
            model.requires_grad_(False)
            for parameter in head_parameters(model).values():
                parameter.requires_grad_()
        if method.exemplar is not None:
            snippets, language = experiment.exemplars
            self._monitor.note(
                f"{self._monitor.heading} retrieves its exemplar from {len(snippets):,} snippets"
            )
            facts["exemplar_index"] = initialize_prefix(
                model.to(self._ranks.device),
                backbone.tokenizer,
                snippets,
                language,
                strategy=method.exemplar,
                seed=self.card.seed,
            ).index
        return model, facts | {
            "trainable_parameters": sum(
                parameter.numel() for parameter in trainable_parameters(model).values()
            ),
            "total_parameters": model.num_parameters(),
        }

    def _job(self) -> Job:
        experiment, method, card = self._experiment, self._method.without_retrieval(), self.card
        settings, task, steps = experiment.settings, experiment.task, experiment.steps
        interval = settings.validation_interval(len(experiment.data.train))
        order = training_batches(
            experiment.encoded.lengths, settings.batch_size, steps, card.seed, task.twins
        )
        evaluator = replace(experiment.evaluator(self._model, method), beams=1)
        sample, examples = experiment.validation_sample(method)
        baseline = experiment.baseline(examples)
        can_judge = not task.behaviour.cautions(examples)

        def batches(step: int) -> list[list[Row]]:
            rows = experiment.rows("train", method, f"{card.seed} {step}")
            return [[rows[number] for number in order[step]]]

        def validate(step: int) -> dict[str, Any] | None:
            if step % interval and step < steps:
                return None
            values = [each.value for each in evaluator.outputs(sample, self._monitor)]
            headline, loss = task.metrics[0], evaluator.loss(sample)
            if not math.isfinite(loss):
                raise DivergedError(
                    f"diverged at step {step}: the validation loss is not finite; lower --learning-rate"
                )
            # Text is slow to decode, so `--tune` takes all its scores from here.
            scores = score_values(task, values, examples, [] if task.behaviour.writes_text else [headline])
            score = scores[headline]
            self._monitor.note(
                f"{self._monitor.heading} step {step:,}: validation {headline} {score:.2f}, loss {loss:.3f}"
            )
            failure = task.behaviour.failure(values, score, baseline) if can_judge else None
            return {"score": score, "loss": loss, "failure": failure, "metrics": scores}

        return Job(
            kind=task.behaviour,
            collator=evaluator.collator,
            batches=batches,
            rate_of=lambda name: method.parameter_rate(name, card.learning_rate or 0, task),
            after_step=validate,
            steps=steps,
            warmup=settings.warmup(steps),
            accumulation=settings.accumulation,
            precision=settings.precision,
            seed=card.seed,
            patience=settings.patience,
            weight_decay=settings.weight_decay,
            max_grad_norm=settings.max_grad_norm,
            checkpoint=self._checkpoint,
            logs=self._logs,
        )


def _readable(backbone: Backbone, language: str | None) -> str | None:
    """The language, if the adapter can build its graphs from ids, as other programs will need it to."""
    try:
        return Readers(backbone.model).of(str(language)).language
    except InputError:
        return None


def _require_convergence(history: History, ruined: float) -> None:
    """Layer norms keep a ruined model's loss finite, so compare it with the start and with guessing."""
    first, kept = history.losses[0], history.best["loss"]
    if kept > max(2 * first, ruined):
        raise DivergedError(f"diverged: the loss rose from {first:.3g} to {kept:.3g}; lower --learning-rate")
