"""CAPS pre-training with and without `speed_up`, on the same batches.

python benchmarks/caps_speed.py BACKBONE SOURCE... [--steps 7] [--batch-size 4] [--max-length 256]

Each side has its own process, and they take turns at each step. The first step is not timed.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

from turns import Clock, in_turns

from caps_pretrain.corpus import build_corpus
from caps_pretrain.training.run import pretrain
from peft_struct import speed_up
from peft_struct.training.trainer import ResumableTrainer


def seconds(corpus: str, options: dict, fast: bool, make_clock: Callable[[], Clock]) -> float:
    """Those of a mean step."""
    clock, run = make_clock(), ResumableTrainer.run

    def timed(trainer: ResumableTrainer) -> object:
        trainer.add_callback(clock)
        return run(trainer)

    with (
        TemporaryDirectory() as out,
        patch("peft_struct.training.trainer.speed_up", speed_up if fast else id),
        patch.object(ResumableTrainer, "run", timed),
    ):
        pretrain(corpus, out, eval_rows=0, checkpoint_seconds=10**6, quiet=True, **options)
    return fmean(clock.seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone")
    parser.add_argument("sources", nargs="+")
    for name, default in (("--steps", 7), ("--batch-size", 4), ("--max-length", 256)):
        parser.add_argument(name, type=int, default=default)
    options = vars(parser.parse_args())
    with TemporaryDirectory() as corpus:
        build_corpus(options.pop("sources"), corpus, quiet=True)
        times = in_turns(partial(seconds, corpus, options), (False, True), options["steps"])
    print(
        f"A step takes {times[0]:.1f} s, and {times[1]:.1f} s with speed_up: {times[0] / times[1]:.2f} times"
    )


if __name__ == "__main__":
    main()
