"""`peft-struct index`"""

from typing import Any

import click

from peft_struct.cli import options


@click.command("index")
@click.argument("adapter", type=click.Path(exists=True, file_okay=False))
@click.option(
    "--add", metavar="DATA", multiple=True, help="A table, or for a summariser code: a file or folder."
)
@click.option(
    "--remove", metavar="NAME", multiple=True, help="A row as predictions name it, or a file's rows."
)
@click.option("--index", metavar="FILE", help="The index, if it is not beside the adapter.")
@options.columns
@options.quiet
def command(adapter: str, **given: Any) -> None:
    """Add or remove the rows that ADAPTER retrieves from.

    Nothing is trained again. Rows are removed first, so both options together renew a file's rows.
    """
    from peft_struct.inference.indexes import edit_index

    path, rows = edit_index(adapter, **given)
    click.echo(f"{path} has {rows:,} rows.")
