"""`peft-struct score`"""

import json
from pathlib import Path
from typing import Any

import click

from peft_struct.cli.config_file import config

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@config
@click.option("--task", help="The task whose metrics to use, such as translate:java-cs or classification.")
@click.option("--predictions", required=True, type=_FILE, help="The file to score.")
@click.option("--references", required=True, type=_FILE, help="The file of right answers.")
@click.option("--column", metavar="NAME", help="The column of right answers, if those are in a table.")
@click.option("--prediction-column", metavar="NAME", help="The same for a table of predictions.")
@click.option("--labels", metavar="A,B,...", help="Your classes in order; of two, the positive one second.")
@click.option("--metrics", metavar="A,B", help="Metrics in place of the task's, such as bleu,codebleu.")
@click.option("--language", help="The code's language for CodeBLEU, in place of the task's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, from metric to score.")
def command(predictions: Path, references: Path, metrics: str | None, as_json: bool, **given: Any) -> None:
    """Score a file of predictions against references.

    Each file holds one answer a line, or id<TAB>answer lines, which are matched by id, or is a
    table in JSON Lines, CSV or Parquet.
    """
    from peft_struct.tasks.answers import score_files

    keys = (metrics or "").lower().replace(",", " ").split()
    result = score_files(predictions, references, metrics=keys, **given)
    if result.unlabelled:
        click.echo(f"Left out {result.unlabelled:,} rows whose reference has no label.", err=True)
    if "codebleu" in result.scores and "codebleu_data_flow" not in result.scores:
        click.echo(
            "No reference has any data flow, so CodeBLEU is the mean of the other three parts.", err=True
        )
    if as_json:
        click.echo(json.dumps(result.scores))
        return
    width = max(map(len, result.scores))
    for key, value in result.scores.items():
        click.echo(f"{key:<{width}}  {value:6.2f}")
    positive = f"; the positive class is {result.labels[1]!r}" if len(result.labels) == 2 else ""
    click.echo(f"\nRows: {result.rows:,}{positive}")
    for key, signature in result.signatures.items():
        click.echo(f"{key}: {signature}")
