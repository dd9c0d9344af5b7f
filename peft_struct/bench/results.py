"""results.json: what a benchmark folder was made with, and every run and trial that has ended."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from peft_struct.bench.layout import FORMAT_VERSION, RESULTS, predictions_file, tuning_folder
from peft_struct.errors import InputError
from peft_struct.metrics import signatures
from peft_struct.storage import (
    read_json,
    require_ours,
    require_same,
    require_same_inputs,
    require_same_template,
    write_json,
)
from peft_struct.training.experiment import Experiment
from peft_struct.training.hardware import hardware, versions
from peft_struct.training.settings import Settings

_KEYS = ("backbone_fingerprint", "settings", "learning_rates", "data", "runs", "tuning")


def is_kept(folder: Path, run: Mapping[str, Any]) -> bool:
    """Whether a run needs no more work. Deleting its folder asks for it again."""
    files = [predictions_file(folder, run), *([folder / run["folder"]] if run.get("has_model", True) else [])]
    return run["status"] == "finished" and all(path.exists() for path in files)


def read_results(
    folder: Path, settings: Settings, tune: bool, rates: Mapping[str, float]
) -> dict[str, Any] | None:
    """The folder's results, None if it has none yet, or an error if they were made with other settings."""
    require_ours(folder, RESULTS)
    if not (folder / RESULTS).exists():
        return None
    results = read_json(folder / RESULTS, FORMAT_VERSION, _KEYS)
    stored, wanted = dict(results["settings"]), {**asdict(settings), "tune": tune}
    for method, rate in rates.items():
        if method in results["learning_rates"] and not _only_failed(results, method):
            key = f"the learning rate of {method}"
            stored[key], wanted[key] = results["learning_rates"][method], rate
    require_same(folder, stored, wanted)
    return results


def _only_failed(results: dict[str, Any], method: str) -> bool:
    """A method with nothing but failures has nothing to lose by starting again at another rate."""
    statuses = {run["status"] for run in results["runs"] if run["method"] == method}
    return statuses == {"failed"}


def open_results(
    folder: Path, experiment: Experiment, tune: bool, rates: Mapping[str, float]
) -> dict[str, Any]:
    """Start the folder's results, or extend them to the methods in `rates`."""
    results = read_results(folder, experiment.settings, tune, rates) or _new_results(experiment, tune)
    require_same_inputs(
        folder,
        (results["data"]["hashes"], experiment.data.hashes),
        (results["backbone_fingerprint"], experiment.fingerprint),
    )
    require_same_template(folder, results["task"].get("chats", False), experiment.task.chats)
    if results["data"].setdefault("searched_hash", experiment.look_up.digest) != experiment.look_up.digest:
        raise InputError(f"{folder} was made with other data (in: train); use another --out")
    for method, rate in rates.items():
        if (earlier := results["learning_rates"].get(method, rate)) != rate:
            experiment.runtime.monitor.note(
                f"{method} failed at a learning rate of {earlier:g}, and starts again at {rate:g}."
            )
            for stale in (*folder.glob(f"{method}-seed*"), *folder.glob(tuning_folder(method))):
                shutil.rmtree(stale)
            for part in ("runs", "tuning"):
                results[part] = [entry for entry in results[part] if entry["method"] != method]
        results["learning_rates"][method] = rate
    if "near_duplicates" not in results["data"]:
        results["data"]["near_duplicates"] = experiment.look_up.near_duplicates()
    results["format_version"] = FORMAT_VERSION
    results["settings"] = asdict(experiment.settings) | results["settings"]  # version 1 lacks some
    write_results(folder, results)
    return results


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_json(folder / RESULTS, results)


def _new_results(experiment: Experiment, tune: bool) -> dict[str, Any]:
    task, settings = experiment.task, experiment.settings
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "backbone": settings.backbone,
        "backbone_fingerprint": experiment.fingerprint,
        "task": asdict(task),
        "settings": {
            **asdict(settings),
            "tune": tune,
            "steps": experiment.steps,
            "warmup": settings.warmup(experiment.steps),
        },
        "learning_rates": {},
        "versions": versions(),
        "hardware": hardware(experiment.runtime.ranks),
        "data": experiment.findings,
        "baseline": dict(zip(("name", "metrics"), experiment.baseline(experiment.data.test), strict=True)),
        "signatures": signatures(task.metrics, task.target_language, num_labels=len(task.labels) or 2),
        "runs": [],
        "tuning": [],
    }
