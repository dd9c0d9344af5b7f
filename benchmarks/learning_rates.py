"""The search behind the default learning rates: three rates a method, ranked by validation loss.

python benchmarks/learning_rates.py DATA OUT

DATA is CodeXGLUE's Java to C# folder. Finished runs in OUT are kept, so the command resumes.
"""

import sys
from pathlib import Path

import torch

from peft_struct.bench.adapter import Card, load_trained
from peft_struct.bench.experiment import Experiment, load_data, prepare
from peft_struct.bench.loop import DivergedError
from peft_struct.bench.settings import Options
from peft_struct.bench.training import fit
from peft_struct.running.precision import autocast
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks
from peft_struct.tasks.collation import encode_example

RATES = {
    "pass-tuning": (3e-3, 1e-2, 3e-2),
    "lora": (3e-4, 1e-3, 3e-3),
    "pass-tuning-plus": (3e-4, 1e-3, 3e-3),
    "prefix": (1e-2, 3e-2, 1e-1),
    "adapter": (1e-3, 3e-3, 1e-2),
    "bitfit": (1e-3, 3e-3, 1e-2),
    "full": (3e-5, 1e-4, 3e-4),
}


def validation_loss(experiment: Experiment, folder: Path) -> float:
    """The mean over target tokens."""
    card = Card.read(folder)
    model, backbone = load_trained(folder, card, None)
    task, device = experiment.task, experiment.ranks.device
    rows = [
        encode_example(backbone.codec, example, task.source_length, task.target_length)
        for example in experiment.data.validation
    ]
    batch = {name: tensor.to(device) for name, tensor in experiment.collators[card.method](rows).items()}
    with torch.no_grad(), autocast(experiment.settings.precision, device):
        return float(model.to(device).eval()(**batch).loss)


def main(data: str, out: str) -> None:
    options = Options(
        backbone="facebook/bart-base",
        task="translate:java-cs",
        data=data,
        max_chars=160,
        max_steps=50,
        eval_limit=48,
    )
    ranks = Ranks()
    experiment = prepare(*load_data(options, "quick", ranks), list(RATES), 600, ranks, Monitor(quiet=True))
    for method, rates in RATES.items():
        for rate in rates:
            folder = Path(out, f"{method}-{rate:g}")
            try:
                fit(experiment, method, 0, rate, folder)
                print(f"{method} {rate:g}: {validation_loss(experiment, folder):.3f}", flush=True)
            except DivergedError:
                print(f"{method} {rate:g}: diverged", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
