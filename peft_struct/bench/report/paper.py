"""The Pass-Tuning paper's figures, for the runs that they can fairly stand beside.

paper.csv holds the paper's Tables 1 to 4 and 14 to 17, and its ablations from Tables 12, 13 and 18 to 21.
"""

import csv
from importlib.resources import files
from typing import Any

from peft_struct.backbones.checkpoints import ALIASES
from peft_struct.bench.presets import PRESETS
from peft_struct.tasks import get_task

_GENERATING = ("full", "bitfit", "adapter", "prefix", "pass-tuning", "pass-tuning-64")
# Trainable parameters in the paper's Table 3, in millions.
_SIZES = {
    ("generation", "Salesforce/codet5-base"): (224, 0.001, 14.22, 0.633, 3.068, 3.068),
    ("generation", "uclanlp/plbart-base"): (139, 0.126, 7.11, 0.329, 1.879, 1.879),
}


def paper_figures(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Map methods to their published scores; empty unless the backbone and the test split are the paper's."""
    if not results["data"].get("official_test"):
        return {}
    backbone = ALIASES.get(results["backbone"].lower(), results["backbone"])
    virtual_tokens = str(results["settings"].get("num_virtual_tokens"))
    columns = {key: f"{results['task']['name']}/{key}" for key in results["task"]["metrics"]}
    figures = {}
    for row in csv.DictReader(files(__package__).joinpath("paper.csv").read_text("utf-8").splitlines()):
        scores = {key: float(row[column]) for key, column in columns.items() if row.get(column)}
        if scores and row["backbone"] == backbone:
            if row["virtual_tokens"] in ("", virtual_tokens):
                figures[row["method"]] = scores
            if (row["method"], row["virtual_tokens"]) == ("pass-tuning", "64"):
                figures["pass-tuning-64"] = scores
    return figures


def differences(results: dict[str, Any], runs: list[dict[str, Any]]) -> list[str]:
    """What sets these finished runs apart from the paper's, as far as it and its authors' code say."""
    settings, task = results["settings"], get_task(results["task"]["name"]) if runs else None
    if task is None:
        return []
    paper = PRESETS["paper"].for_task(task)
    wanted = {
        "epochs": paper.epochs,
        "batch_size": paper.batch_size,
        "warmup": paper.warmup_steps,
        "source_length": paper.source_length or task.source_length,
        "target_length": task.target_length,
        "beams": task.behaviour.decoding(task.target_length, paper.beams)[1],
        "collapses": paper.collapses,
        "limit": None,
        "eval_limit": None,
    }
    used = {
        "collapses": False,
        **settings,
        **{key: results["task"].get(key) for key in ("source_length", "target_length")},
    }
    changed = [
        f"{key} is {used.get(key)}, not {value}" for key, value in wanted.items() if used.get(key) != value
    ]
    notes = [f"Against --preset paper: {'; '.join(changed)}."] if changed else []
    notes.append(
        "The paper gives only ranges for batch size, epochs and learning rate; the preset picks from them."
    )
    first_runs = {run["method"]: run for run in reversed(runs)}
    if high := [
        f"{name} {run['learning_rate']:g}" for name, run in first_runs.items() if run["learning_rate"] > 5e-4
    ]:
        notes.append(f"Learning rates above the paper's range: {', '.join(high)}.")
    backbone = ALIASES.get(results["backbone"].lower(), results["backbone"])
    sizes = dict(zip(_GENERATING, _SIZES.get((task.kind, backbone), ()), strict=False))
    for name, run in first_runs.items():
        if name in sizes and abs(run["trainable_parameters"] / 1e6 / sizes[name] - 1) > 0.02:
            notes.append(
                f"{name} trains {run['trainable_parameters'] / 1e6:.3f}M parameters, "
                f"and the paper's {sizes[name]}M."
            )
    if any(run.get("protocol", 1) == 1 for run in runs):
        notes.append("Some runs kept their last step's weights, and not those that were best on validation.")
    if task.paired:
        notes.append("A pair is one input here, so its two functions share the backbone's positions.")
    if task.summarizes:
        notes.append("The input is the code without its comments, and not CodeXGLUE's code_tokens.")
    if any(name.startswith("pass-tuning") for name in first_runs):
        notes.append(
            "Pass-Tuning's graph has data-flow and control edges, and its exemplar has no names or literals."
        )
    return notes
