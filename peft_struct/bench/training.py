"""Training one adapter into a folder: the `train` command, and the first half of each `bench` run."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from peft import get_peft_model
from transformers import set_seed

from peft_struct.backbones.checkpoints import locate, public_name, remember
from peft_struct.bench.adapter import CARD, Card, head_parameters, public_settings, save_weights
from peft_struct.bench.backbone import Backbone
from peft_struct.bench.experiment import Experiment, announce, load_data, prepare
from peft_struct.bench.loop import DivergedError, optimize, trainable_parameters
from peft_struct.bench.methods import method_for, resolve_methods
from peft_struct.bench.prediction import Predictor, score_outputs
from peft_struct.bench.settings import Options, Settings, default_folder, resolve_learning_rates
from peft_struct.files import share_mode
from peft_struct.retrieval import initialize_prefix
from peft_struct.running.checkpoint import History
from peft_struct.running.hardware import versions
from peft_struct.running.memory import PeakMemory
from peft_struct.running.precision import move_to_device
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks
from peft_struct.running.storage import claim, require_ours, require_same, require_same_inputs
from peft_struct.tasks import exemplar_snippets

# Holds the checkpoint, and weights on their way into the adapter's folder.
UNFINISHED = "unfinished"
CURVE_POINTS = 100
VALIDATION_ROWS = 200


def train_adapter(
    options: Options,
    *,
    method: str = "pass-tuning-plus",
    seed: int = 0,
    out: str | Path | None = None,
    quiet: bool = False,
) -> tuple[Path, dict[str, float]]:
    """Train one adapter, or resume it. Returns its folder and its scores on validation rows."""
    [method] = resolve_methods([method])
    preset = options.preset or "standard"
    if options.eval_limit is None:
        options = replace(options, eval_limit=min(VALIDATION_ROWS, options.limit or VALIDATION_ROWS))
    ranks = Ranks(options.device)
    monitor = Monitor(quiet=quiet or not ranks.is_first)
    if out is not None:
        ranks.first(lambda: require_ours(Path(out).expanduser(), CARD))
    ranks.each(lambda: locate(options.backbone))
    settings, data = ranks.each(lambda: load_data(options, preset, ranks, needs_test=False))
    rate = resolve_learning_rates(options, settings, [method])[method]
    folder = (
        Path(out).expanduser() if out is not None else default_folder(settings, rate, f"{method}-seed{seed}")
    )
    experiment = ranks.each(
        lambda: prepare(settings, data, [method], options.checkpoint_seconds, ranks, monitor)
    )
    with ExitStack() as held:
        ranks.first(lambda: held.enter_context(claim(folder, CARD)))
        announce(experiment)
        monitor.heading = method
        fit(experiment, method, seed, rate, folder)
        outputs = ranks.each(lambda: Predictor(folder, ranks, backbone=settings.backbone))(
            data.validation, monitor
        )
        for note in outputs.notes(experiment.task):
            monitor.note(note)
        return folder, ranks.first(lambda: score_outputs(data.task, outputs, data.validation))


def fit(experiment: Experiment, method: str, seed: int, rate: float | None, folder: Path) -> dict[str, Any]:
    """Bring the adapter in `folder` to its end from wherever it stands. Returns its card's `training`."""
    ranks = experiment.ranks
    wanted = Card(
        backbone=public_name(experiment.settings.backbone),
        backbone_fingerprint=experiment.fingerprint,
        task_type=experiment.task_type,
        task=experiment.task,
        method=method,
        seed=seed,
        learning_rate=rate,
        settings=public_settings(experiment.settings),
        data_hashes=experiment.data.hashes,
    )
    ranks.first(lambda: remember(experiment.settings.backbone))
    training = ranks.first(lambda: _begin(folder, wanted))
    if training is None:
        try:
            training = _train(experiment, wanted, folder)
        except DivergedError:
            ranks.first(lambda: _abandon(folder))
            raise
    ranks.first(lambda: shutil.rmtree(folder / UNFINISHED, ignore_errors=True))
    return training


def _begin(folder: Path, wanted: Card) -> dict[str, Any] | None:
    if (folder / CARD).exists():
        card = Card.read(folder)
        run = ("method", "seed", "learning_rate")
        require_same(
            folder,
            public_settings(Settings(**card.settings)) | {name: getattr(card, name) for name in run},
            wanted.settings | {name: getattr(wanted, name) for name in run},
        )
        require_same_inputs(
            folder,
            (card.data_hashes, wanted.data_hashes),
            (card.backbone_fingerprint, wanted.backbone_fingerprint),
        )
        if card.training is not None:
            return card.training
        if card.format_version == 1 and method_for(card.method, card.task.source_language).retrieval:
            shutil.rmtree(folder / UNFINISHED, ignore_errors=True)  # its weights fit an exemplar with names
    folder.mkdir(parents=True, exist_ok=True)
    wanted.write(folder)
    (folder / UNFINISHED).mkdir(exist_ok=True)
    return None


def _abandon(folder: Path) -> None:
    """Leave the folder free for another learning rate."""
    shutil.rmtree(folder / UNFINISHED)
    (folder / CARD).unlink()


def _train(experiment: Experiment, card: Card, folder: Path) -> dict[str, Any]:
    ranks, settings = experiment.ranks, experiment.settings
    with PeakMemory(ranks.device) as memory:
        model, tokenizer, training = ranks.each(lambda: _build(experiment, card))
        history = History()
        if card.learning_rate is not None and training["trainable_parameters"]:
            ranks.each(lambda: move_to_device(model, settings.precision, ranks.device))
            checkpoint = folder / UNFINISHED / "checkpoint.safetensors"
            history = optimize(
                model, experiment, card.method, card.seed, card.learning_rate, checkpoint, memory
            )
        peak = max(ranks.gather(max(history.peak_memory_bytes, memory.bytes)))
    steps = len(history.losses)
    timed = steps - history.untimed_steps
    window = max(1, -(-steps // CURVE_POINTS))
    training |= {
        "steps": steps,
        "peak_memory_bytes": peak,
        "train_seconds": history.seconds,
        "train_examples_per_second": timed * settings.batch_size / history.seconds if timed else None,
        "loss_curve": [
            [min(start + window, steps), round(fmean(history.losses[start : start + window]), 6)]
            for start in range(0, steps, window)
        ],
        "versions": versions(),
    }

    def finish() -> dict[str, Any]:
        staging = folder / UNFINISHED / "weights"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        training["adapter_bytes"] = save_weights(staging, card.method, model, tokenizer)
        for path in staging.iterdir():
            path.replace(folder / path.name)
        share_mode(folder / CARD)
        replace(card, training=training).write(folder)
        return training

    return ranks.first(finish)


def _build(experiment: Experiment, card: Card) -> tuple[Any, Any, dict[str, Any]]:
    """The model as it stands before the first step, its tokenizer, and facts about it."""
    method = method_for(card.method, card.task.source_language)
    set_seed(card.seed)
    backbone = Backbone.load(experiment.settings.backbone, card.task, card.task_type)
    model, facts = backbone.model, {}
    if method.config is not None:
        model = get_peft_model(
            model, method.config(model, card.task_type, experiment.settings.num_virtual_tokens)
        )
    elif method.trains == "head":
        model.requires_grad_(False)
        for parameter in head_parameters(model).values():
            parameter.requires_grad_()
    if method.retrieval is not None:
        snippets, language = exemplar_snippets(experiment.data)
        experiment.monitor.note(
            f"{experiment.monitor.heading} retrieves its exemplar from {len(snippets):,} snippets"
        )
        found = initialize_prefix(
            model.to(experiment.ranks.device),
            backbone.tokenizer,
            snippets,
            language=language,
            strategy=method.retrieval,
            seed=card.seed,
        )
        facts["exemplar_index"] = found.index
    counts = {
        "trainable_parameters": sum(parameter.numel() for parameter in trainable_parameters(model).values()),
        "total_parameters": sum(parameter.numel() for parameter in model.parameters()),
    }
    return model, backbone.tokenizer, facts | counts
