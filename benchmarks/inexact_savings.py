"""Validation scores under the savings that change a run's arithmetic, over three seeds.

python benchmarks/inexact_savings.py CASE DATA OUT [--savings float32 bfloat16 no-dropout]

`float32` rounds only the frozen linear layers, as autocast would. `bfloat16` rounds every frozen weight, and
so the states between layers. `no-dropout` is `float32` without the backbone's dropout. Runs resume in OUT.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from unittest.mock import patch

import torch
from torch import nn

from peft_struct import Options, train_adapter
from peft_struct.training.adapter import Card

BART = {"backbone": "facebook/bart-base", "task": "translate:java-cs", "max_chars": 400, "eval_limit": 200}
T5 = {"backbone": "google-t5/t5-small", "task": "summarize:python", "source_length": 128, "target_length": 32}
CASES = {
    "translate-few": ("lora", BART | {"limit": 96, "max_steps": 240, "eval_every": 80}),
    "summarize-few": ("lora", T5 | {"limit": 120, "eval_limit": 300, "max_steps": 300, "eval_every": 100}),
}
SAVINGS = ("float32", "bfloat16", "no-dropout")


def prepare(saving: str, model: nn.Module, precision: str, device: torch.device) -> None:
    for module in model.modules():
        if saving == "bfloat16":
            for parameter in (each for each in module.parameters(False) if not each.requires_grad):
                parameter.data = parameter.data.bfloat16()
        elif isinstance(module, nn.Linear) and not module.weight.requires_grad:
            module.weight = nn.Parameter(module.weight.bfloat16(), requires_grad=False)
        if saving == "no-dropout":
            for name in ("p", "dropout", "activation_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0)
    model.to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--savings", nargs="+", choices=SAVINGS, default=SAVINGS)
    given = parser.parse_args()
    method, settings = CASES[given.case]
    options = Options(data=given.data, beams=1, patience=0, precision="bfloat16", **settings)
    for saving in given.savings:
        scores, losses = {}, []
        for seed in range(3):
            folder = given.out / f"{given.case}-{saving}-{seed}"
            with patch("peft_struct.training.run.move_to_device", partial(prepare, saving)):
                found = train_adapter(options, method=method, seed=seed, out=folder, quiet=True)[1]
            for name, score in found.items():
                scores.setdefault(name, []).append(score)
            losses.append(Card.read(folder).training["validation_curve"][-1][2])
        columns = (
            f"{name} {fmean(each):.3f} ± {stdev(each):.3f}"
            for name, each in (scores | {"last loss": losses}).items()
        )
        print(f"{given.case}, {saving}:", ", ".join(columns), flush=True)


if __name__ == "__main__":
    main()
