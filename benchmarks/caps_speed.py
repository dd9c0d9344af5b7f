"""CAPS pre-training with and without `speed_up`, on the same batches.

python benchmarks/caps_speed.py BACKBONE SOURCE... [--steps 7] [--batch-size 4] [--max-length 256]

Each side runs in a new process. The first step is not timed.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from unittest.mock import patch

from caps_pretrain.corpus import build_corpus
from caps_pretrain.training.run import pretrain
from peft_struct import speed_up


def seconds(corpus: str, options: dict, fast: bool) -> float:
    with (
        TemporaryDirectory() as out,
        patch("peft_struct.training.trainer.speed_up", speed_up if fast else id),
    ):
        return pretrain(corpus, out, eval_rows=0, quiet=True, **options)["train_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone")
    parser.add_argument("sources", nargs="+")
    for name, default in (("--steps", 7), ("--batch-size", 4), ("--max-length", 256)):
        parser.add_argument(name, type=int, default=default)
    options, times = vars(parser.parse_args()), []
    with TemporaryDirectory() as corpus:
        build_corpus(options.pop("sources"), corpus, quiet=True)
        for fast in (False, True):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                times.append(pool.submit(seconds, corpus, options, fast).result() / (options["steps"] - 1))
    print(
        f"A step takes {times[0]:.1f} s, and {times[1]:.1f} s with speed_up: {times[0] / times[1]:.2f} times"
    )


if __name__ == "__main__":
    main()
