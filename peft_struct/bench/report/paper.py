"""The Pass-Tuning paper's figures, for the runs that they can fairly stand beside.

paper.csv holds the paper's Tables 1 to 4 and 14 to 17, and its ablations from Tables 12, 13 and 18 to 21.
"""

import csv
from importlib.resources import files
from typing import Any

from peft_struct.backbones.checkpoints import ALIASES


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
        if scores and row["backbone"] == backbone and row["virtual_tokens"] in ("", virtual_tokens):
            figures[row["method"]] = scores
    return figures
