"""`peft-struct train`"""

from typing import TYPE_CHECKING, Any

import click

from peft_struct.cli.options import launched, make_options, training_options
from peft_struct.training.methods import METHODS

if TYPE_CHECKING:
    from peft_struct.bench.training import Scores


@click.command("train")
@training_options(default_preset="standard", repeatable=False)
@click.option(
    "--method",
    help=f"One of {', '.join(name for name, each in METHODS.items() if each.trains != 'no model')}, "
    "or a peft config's JSON file, each also as METHOD+retrieval.  "
    "[default: lora+retrieval for generation, else pass-tuning-plus; for paper, always that; for caps, full]",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="The random seed.")
def command(method: str | None, seed: int, out: str | None, quiet: bool, **given: Any) -> None:
    """Train one adapter, for `predict` or for peft.

    After an interruption the same command resumes.
    """
    options = make_options(**given)
    with launched() as prints:
        from peft_struct.bench.training import FailedRunError, train_adapter

        try:
            folder, scores = train_adapter(options, method=method, seed=seed, out=out, quiet=quiet)
        except FailedRunError as error:
            click.echo(_scores_text(error.scores) if prints else "", nl=prints)
            raise
        if prints:
            click.echo(f"{_scores_text(scores)}\nWrote the adapter to {folder}")


def _scores_text(scores: "Scores") -> str:
    rows = {"Validation": scores, **{f"  beside {name}": others for name, others in scores.beside.items()}}
    return "\n".join(
        f"{name}: " + ", ".join(f"{key} {value:.2f}" for key, value in row.items())
        for name, row in rows.items()
    )
