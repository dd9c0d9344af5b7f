"""The run folder's version and names, for those who write it and those who read it.

A run's own folder is an adapter that may be published, so rows and tracebacks lie outside it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMAT_VERSION = 3
RESULTS = "results.json"
GRID, GRID_VERSION = "grid.json", 1  # marks a folder of run folders


def run_folder(method: str, seed: int) -> str:
    return f"{method}-seed{seed}"


def tuning_folder(method: str) -> str:
    return f"{method}-tuning"


def predictions_name(run: str) -> str:
    return f"predictions/{run}.jsonl"


def predictions_file(folder: Path, run: Mapping[str, Any]) -> Path:
    """A run from format version 1 names no file, and has it in its own folder."""
    return folder / run.get("predictions", f"{run['folder']}/predictions.jsonl")


def error_file(folder: Path, run: str) -> Path:
    return folder / "errors" / f"{run}.txt"
