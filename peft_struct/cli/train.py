from typing import Any

import click

from peft_struct.bench.methods import METHODS
from peft_struct.bench.settings import Options
from peft_struct.cli.options import launched, training_options


@click.command("train")
@training_options(default_preset="standard")
@click.option("--method", default="pass-tuning-plus", help=f"One of {', '.join(METHODS)}.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="The random seed.")
def command(method: str, seed: int, out: str | None, quiet: bool, **given: Any) -> None:
    """Train one adapter, for `predict` or for peft.

    After an interruption the same command resumes.
    """
    options = Options(**given)
    with launched() as prints:
        from peft_struct.bench.training import train_adapter

        folder, scores = train_adapter(options, method=method, seed=seed, out=out, quiet=quiet)
        if prints:
            click.echo("Validation: " + ", ".join(f"{key} {value:.2f}" for key, value in scores.items()))
            click.echo(f"Wrote the adapter to {folder}")
