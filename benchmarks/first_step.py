"""The CPU time that `train` takes to reach its first step on many summary rows: fresh, and on resuming.

python benchmarks/first_step.py BACKBONE DATA [ROWS] [METHOD]

DATA is CodeXGLUE's folder of Python summaries. Its training rows are repeated, each copy under another
function name, until there are ROWS (100,000). The method is `lora`, which needs no graphs. The time includes
starting Python and all worker processes. The untuned model is scored on one validation row, in place of 200.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

# The command line as it is, but that it ends where the first step would begin.
UNTIL_THE_FIRST_STEP = """
import os, transformers
from peft_struct.cli import main
transformers.Trainer.training_step = lambda *_, **__: os._exit(0)
main()
"""


def write_rows(data: Path, folder: Path, count: int) -> None:
    rows = [json.loads(line) for line in (data / "train.jsonl").read_text(encoding="utf-8").splitlines()]
    for split, numbers in (("train", range(count)), ("valid", range(count, count + 1))):
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as file:
            for number, row in zip(numbers, islice(cycle(rows), len(numbers)), strict=True):
                code = row["code"].replace("def ", f"def v{number}_", 1)
                summary = [*row["docstring_tokens"], str(number // len(rows))]
                file.write(json.dumps({**row, "code": code, "docstring_tokens": summary}) + "\n")


def seconds(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """CPU time and elapsed time."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, env=environment, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.monotonic() - began


def main(backbone: str, data: str, rows: str = "100000", method: str = "lora") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_rows(Path(data), Path(scratch), int(rows))
        options = f"train --task summarize:python --method {method} --beams 1 --target-length 32 --quiet"
        paths = ["--backbone", backbone, "--data", scratch, "--out", f"{scratch}/out"]
        command = [sys.executable, "-c", UNTIL_THE_FIRST_STEP, *options.split(), *paths]
        for name in ("fresh", "resumed"):
            cpu, elapsed = seconds(command, {**os.environ, "HF_ASSETS_CACHE": f"{scratch}/cache"})
            print(f"{name}: {cpu:.1f} s of CPU, {elapsed:.1f} s elapsed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
