"""The search behind the default learning rates: three rates a method, ranked by validation loss.

python benchmarks/learning_rates.py DATA OUT

DATA is CodeXGLUE's Java to C# folder. Finished runs in OUT are kept, so the command resumes.
"""

import sys
from pathlib import Path

from peft_struct import Options
from peft_struct.bench.plan import load_rows
from peft_struct.errors import DivergedError
from peft_struct.training.experiment import Experiment
from peft_struct.training.methods import METHODS
from peft_struct.training.run import Run

RATES = {
    "pass-tuning": (3e-3, 1e-2, 3e-2),
    "lora": (3e-4, 1e-3, 3e-3),
    "pass-tuning-plus": (3e-4, 1e-3, 3e-3),
    "prefix": (1e-2, 3e-2, 1e-1),
    "adapter": (1e-3, 3e-3, 1e-2),
    "bitfit": (1e-3, 3e-3, 1e-2),
    "full": (3e-5, 1e-4, 3e-4),
}


def main(data: str, out: str) -> None:
    options = Options(
        backbone="facebook/bart-base",
        task="translate:java-cs",
        data=data,
        preset="quick",
        max_chars=160,
        max_steps=50,
        eval_limit=48,
    )
    runtime = options.start(quiet=True)
    experiment = Experiment(*load_rows(options, runtime), [METHODS[name] for name in RATES], 0, runtime)
    for method, rates in RATES.items():
        for rate in rates:
            folder = Path(out, f"{method}-{rate:g}")
            try:
                *_, loss = Run(experiment, METHODS[method], 0, rate, folder, folder).train()[
                    "validation_curve"
                ][-1]
                print(f"{method} {rate:g}: {loss:.3f}", flush=True)
            except DivergedError:
                print(f"{method} {rate:g}: diverged", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
