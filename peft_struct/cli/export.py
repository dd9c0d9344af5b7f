"""`peft-struct export`"""

from typing import Any

import click


@click.command("export")
@click.argument("adapter", type=click.Path(exists=True, file_okay=False))
@click.argument("out")
@click.option("--backbone", help="Where the adapter's backbone is now, if it has moved.")
@click.option("--force", is_flag=True, help="Export an adapter although its training failed.")
def command(adapter: str, out: str, **given: Any) -> None:
    """Merge ADAPTER into a plain transformers folder, OUT.

    OUT has the weights, the tokenizer and the generation settings, and loads without this package.
    """
    from peft_struct.inference.export import export_adapter

    for note in export_adapter(adapter, out, **given):
        click.echo(note, err=True)
    click.echo(f"Wrote the model to {out}")
