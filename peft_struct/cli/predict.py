"""`peft-struct predict`"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from peft_struct.cli import options
from peft_struct.cli.config_file import config
from peft_struct.errors import InputError
from peft_struct.tasks.inputs import READINGS


@click.command("predict")
@click.argument("adapter", type=click.Path(exists=True, file_okay=False))
@click.argument("inputs", default="-")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["jsonl", "text", "sarif", "diff"], case_sensitive=False),
    default="jsonl",
    help="jsonl names each input; text is one line an input, with ␊ for a line break, as `score` reads it. "
    "For varmisuse:locate, text is path:line:column: message, and there is also sarif. "
    "diff is a patch that adds documentation, or applies edits.",
)
@click.option(
    "--all", "everything", is_flag=True, help="For varmisuse:locate: also what is below the threshold."
)
@click.option("--undocumented", is_flag=True, help="Only the functions that have no documentation.")
@config
@options.columns
@click.option(
    "--read-as",
    type=click.Choice(READINGS, case_sensitive=False),
    help="For a file that could be either: source code, or one input a line.",
)
@click.option("--backbone", help="Where the adapter's backbone is now, if it has moved.")
@click.option("--beams", type=options.POSITIVE, metavar="N", help="Beams.  [default: as in training]")
@click.option("--batch-size", type=options.POSITIVE, metavar="N", help="Inputs in a batch.")
@options.precision
@options.device
@click.option(
    "--int8", is_flag=True, help="On an x86 CPU, multiply in 8 bits: faster, but some outputs change."
)
@click.option("--index", metavar="FILE", help="The index of a method with retrieval, if it has moved.")
@click.option(
    "--no-retrieval", "retrieval", flag_value=False, default=True, help="Predict without the index."
)
@click.option("--force", is_flag=True, help="Use an adapter although its training failed.")
@options.quiet
def command(adapter: str, inputs: str, layout: str, everything: bool, **given: Any) -> None:
    """Apply the adapter in the folder ADAPTER to INPUTS.

    INPUTS is a table, a source file, a folder of source code, a file with one input a line, or - for
    standard input.
    """
    with options.launched() as prints:
        from peft_struct.bench.prediction import iter_patches, iter_predictions
        from peft_struct.data.answer_lines import answer_lines
        from peft_struct.inference.findings import finding_line, findings, sarif
        from peft_struct.training.adapter import Card

        predictions, kind = (
            iter_predictions(adapter, inputs, **given),
            Card.read(Path(adapter)).task.behaviour,
        )
        if not kind.locates and (everything or layout == "sarif"):
            raise InputError("--all and --format sarif are for an adapter of varmisuse:locate")
        if layout == "diff":
            for diff in iter_patches(adapter, inputs, **given):
                click.echo(diff if prints else b"", nl=False)
            return
        shown = findings(predictions, everything) if kind.locates else predictions
        lines: Iterable[str]
        if layout == "sarif":
            lines = [json.dumps(sarif(shown, everything), indent=2)]
        elif layout == "text" and kind.locates:
            lines = map(finding_line, shown)
        elif layout == "text":
            lines = answer_lines(kind.as_text(item.prediction) for item in shown)
        else:
            records = (asdict(item).items() for item in shown)
            lines = (json.dumps({key: value for key, value in each if value is not None}) for each in records)
        for line in lines:
            if prints:
                click.echo(f"{line}\n".encode(), nl=False)
