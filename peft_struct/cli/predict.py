import json
from dataclasses import asdict
from typing import Any

import click

from peft_struct.cli import options


@click.command("predict")
@click.argument("adapter", type=click.Path(exists=True, file_okay=False))
@click.argument("inputs", default="-")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["jsonl", "text"], case_sensitive=False),
    default="jsonl",
    help="jsonl is exact and names each input; text is one line an input, with line breaks folded.",
)
@options.columns
@click.option("--backbone", help="Where the adapter's backbone is now, if it has moved.")
@click.option("--beams", type=options.POSITIVE, metavar="N", help="Beams.  [default: as in training]")
@click.option("--batch-size", type=options.POSITIVE, metavar="N", help="Inputs in a batch.")
@options.precision
@options.quiet
def command(adapter: str, inputs: str, layout: str, **given: Any) -> None:
    """Apply the adapter in the folder ADAPTER to INPUTS.

    INPUTS is a table, a source file, a folder of source code, a file with one input a line, or - for
    standard input.
    """
    with options.launched() as prints:
        from peft_struct.bench.prediction import predict
        from peft_struct.running.progress import printable

        predictions = predict(adapter, inputs, **given)
        for item in predictions if prints else ():
            if layout == "text":
                click.echo(printable(" ".join(item.prediction.split())))
            else:
                click.echo(
                    json.dumps({key: value for key, value in asdict(item).items() if value is not None})
                )
