"""`bench` on several backbones and tasks: a run folder for each pair, and one table over all of them."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from peft_struct.backbones.checkpoints import expand_name, locate
from peft_struct.bench.benchmark import Entry, run_benchmark
from peft_struct.bench.layout import GRID, GRID_VERSION, RESULTS
from peft_struct.bench.report.joint import write_joint_report
from peft_struct.bench.settings import Options, digest_of, folder_name
from peft_struct.errors import InputError
from peft_struct.storage import claim, read_json, require_same, write_json
from peft_struct.tasks.catalog import named_task

# They differ between cells, or change no result.
_NOT_SHARED = (
    "backbone",
    "task",
    "accumulation",
    "device",
    "gradient_checkpointing",
    "report_to",
    "checkpoint_seconds",
)


def grid_cells(
    options: Options,
    backbones: Sequence[str | Path],
    tasks: Sequence[str | None],
    tune: bool,
    out: str | Path | None,
) -> tuple[Path, dict[str, Options], dict[str, Any]]:
    """The grid's folder, each cell's options by the name of its folder, and the settings that they share."""
    options = replace(options, preset=options.preset or "quick")
    places = list(dict.fromkeys(map(expand_name, backbones or [options.backbone])))
    names = [task and task.strip().lower() for task in tasks or [options.task]]
    names = list(dict.fromkeys(getattr(named_task(name), "name", name) for name in names))
    cells = {
        folder_name(f"{task or 'data'}-{Path(place).name}-{digest_of(place)[:4]}"): replace(
            options, backbone=place, task=task
        )
        for place in places
        for task in names
    }
    shared = {name: value for name, value in asdict(options).items() if name not in _NOT_SHARED} | {
        "tune": tune
    }
    shared["data"] = options.data and str(Path(options.data).expanduser().resolve())
    return (
        Path("runs", f"grid-{options.preset}-{digest_of([shared, sorted(cells)])}")
        if out is None
        else Path(out).expanduser(),
        cells,
        shared,
    )


def run_grid(
    options: Options,
    *,
    backbones: Sequence[str | Path] = (),
    tasks: Sequence[str | None] = (),
    methods: Iterable[Any] | None = None,
    tune: bool = False,
    out: str | Path | None = None,
    quiet: bool = False,
    **each: Any,
) -> tuple[Path, dict[str, list[Entry] | str]]:
    """Run `run_benchmark` for each of `backbones` with each of `tasks`, and write the joint table.

    Args:
        options: What the cells share. Its backbone and task serve where no others are given.
        each: Further keyword arguments of `run_benchmark`.

    Returns:
        The folder, and by the name of each cell's folder its runs, or else why it could not start.
    """
    folder, cells, shared = grid_cells(options, backbones, tasks, tune, out)
    runtime, chosen = options.start(quiet), None if methods is None else list(methods)
    ranks = runtime.ranks
    ranks.each(lambda: [locate(cell.backbone) for cell in cells.values()])
    outcomes: dict[str, list[Entry] | str] = {}

    def record() -> None:
        grid: dict[str, Any] = {"format_version": GRID_VERSION, "settings": shared, "cells": {}}
        if (folder / GRID).exists():
            grid = read_json(folder / GRID, GRID_VERSION, ("settings", "cells"))
            require_same(folder, grid["settings"], shared)
        for name, cell in cells.items():
            error = outcomes[name] if isinstance(outcomes.get(name), str) else None
            grid["cells"][name] = {"backbone": cell.backbone, "task": cell.task, "error": error}
        write_json(folder / GRID, grid)

    with ExitStack() as held:
        ranks.first(lambda: held.enter_context(claim(folder, GRID)))
        ranks.first(record)
        for name, cell in cells.items():
            try:
                outcomes[name] = run_benchmark(
                    cell, methods=chosen, tune=tune, out=folder / name, quiet=quiet, **each
                )[1]
            except InputError as error:  # such as a tokenizer that cannot write one task
                outcomes[name] = str(error)
                runtime.monitor.note(f"{name} cannot run: {error}")
        if not any(folder.glob(f"*/{RESULTS}")):
            ranks.first((folder / GRID).unlink)  # so that the corrected command may have the same folder
            raise InputError(str(next(iter(outcomes.values()))))
        ranks.first(record)
        ranks.first(lambda: write_joint_report(folder))
    return folder, outcomes
