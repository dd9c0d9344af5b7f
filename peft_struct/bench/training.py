"""The `train` command: one adapter."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from peft_struct.bench.plan import load_rows
from peft_struct.bench.presets import PRESETS
from peft_struct.bench.settings import Options, default_folder, resolve_learning_rates
from peft_struct.errors import InputError, RunError
from peft_struct.progress import Monitor
from peft_struct.retrieval.neighbours import answers_of
from peft_struct.storage import claim, require_ours
from peft_struct.tasks import Task
from peft_struct.tasks.catalog import LOCATE_TASK
from peft_struct.training.adapter import CARD
from peft_struct.training.beams import validation_outputs
from peft_struct.training.evaluation import count_outputs, output_notes, score_values
from peft_struct.training.experiment import Experiment
from peft_struct.training.look_up import index_beside
from peft_struct.training.methods import Method, resolve_methods
from peft_struct.training.run import Run

VALIDATION_ROWS = 200
LOCATING_ROWS = 4000  # a threshold for 1% false alarms rests on the highest 20 of their clean half


class Scores(dict[str, float]):
    """An adapter's scores on validation rows. `beside` has those of the untuned model and of using none."""

    beside: dict[str, dict[str, float]]


class FailedRunError(RunError):
    """The adapter in `folder` is whole, but of no use."""

    def __init__(self, folder: Path, scores: Scores, reason: str) -> None:
        super().__init__(
            f"training failed: {reason}. Try more steps or another --learning-rate, with a new --out; "
            f"`predict --force` uses {folder} all the same"
        )
        self.folder, self.scores = folder, scores


def _default_method(preset: str, task: Task, monitor: Monitor) -> Method:
    [method] = resolve_methods([PRESETS[preset].for_task(task).method])
    monitor.note(f"Training {method.name}, this preset's default for {task.kind}; --method names another.")
    return method


def train_adapter(
    options: Options, *, method: Any = None, seed: int = 0, out: str | Path | None = None, quiet: bool = False
) -> tuple[Path, Scores]:
    """Train one adapter, or resume it.

    Args:
        method: A name, the path of a peft config, or a `PeftConfig`. By default the preset's for the task.
        out: The adapter's folder. By default one under runs/ that is named after the settings.
        quiet: Show no notes and no progress.

    Returns:
        The folder, and the adapter's scores on the validation rows, which also chose its best step.

    Raises:
        InputError: The data, settings or folder cannot be used.
        FailedRunError: A task head did no better than an answer that needs no model.
    """
    options = replace(options, preset=options.preset or "standard")
    if options.eval_limit is None:
        most = LOCATING_ROWS if (options.task or "").strip().lower() == LOCATE_TASK else VALIDATION_ROWS
        options = replace(options, eval_limit=min(most, options.limit or most))
    named = resolve_methods([method])[0] if method else None
    if named and named.trains == "no model":
        raise InputError(
            f"{named.name} has nothing to train; `bench` scores it, and none+retrieval can predict"
        )
    runtime = options.start(quiet)
    ranks, monitor = runtime.ranks, runtime.monitor
    if out is not None:
        ranks.first(lambda: require_ours(Path(out).expanduser(), CARD))
    settings, stored = ranks.each(lambda: load_rows(options, runtime, needs_test=False))
    task, validation = stored.data.task, stored.data.validation
    with ExitStack() as held:
        held.enter_context(stored.until_done(private=settings.data is not None or options.fixes is not None))
        chosen = (named or _default_method(settings.preset, task, monitor)).for_task(task)
        rate = resolve_learning_rates(options, task, [chosen])[chosen.base_name]
        folder = (
            default_folder(settings, rate, f"{chosen.name}-seed{seed}")
            if out is None
            else Path(out).expanduser()
        )
        experiment = ranks.each(lambda: Experiment(settings, stored, [chosen], seed, runtime))
        if chosen.retrieves:
            experiment.look_up.require_own(index_beside(folder))
        ranks.first(lambda: held.enter_context(claim(folder, CARD)))
        experiment.announce()
        run = Run(
            experiment,
            chosen,
            seed,
            rate,
            folder,
            folder.resolve().with_name(f"{folder.resolve().name}-logs"),
        )
        if chosen.retrieves:
            experiment.look_up.save(index_beside(folder))
            monitor.note(f"The index is {index_beside(folder)}. Unlike the adapter, it holds your rows.")
        monitor.heading = "untuned"
        chooses = options.beams is None and PRESETS[settings.preset].chooses_beams
        untuned = run.score_untuned(1 if chooses else settings.beams)
        monitor.heading = chosen.name
        training = run.train()
        outputs = validation_outputs(run, experiment, chosen, chooses)
        beside = dict(
            [*([("the untuned model", untuned)] if untuned else []), experiment.baseline(validation)]
        )
        if chosen.retrieves:
            nearest = answers_of(experiment.look_up.neighbours("validation")[0])
            beside = {
                "the model without retrieval": score_values(
                    task, [each.value for each in outputs], validation
                ),
                "the nearest row's answer": score_values(task, nearest, validation),
                **beside,
            }
            run.fit_retrieval(beams := run.beams or settings.beams)
            outputs = replace(run.evaluator(), beams=beams).outputs(
                experiment.rows("validation", chosen), monitor
            )
        scores = Scores(score_values(task, [each.value for each in outputs], validation))
        run.keep(scores={"this model": dict(scores), **beside})
    for note in output_notes(experiment.task, len(outputs), count_outputs(outputs)):
        monitor.note(note)
    scores.beside = beside
    if training.get("failure"):
        raise FailedRunError(folder, scores, training["failure"])
    return folder, scores
