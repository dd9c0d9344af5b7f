"""`peft-struct graph`"""

from pathlib import Path

import click

_SUFFIXES = {".dot": "dot", ".gv": "dot", ".html": "html", ".htm": "html"}


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["json", "dot", "html"], case_sensitive=False),
    help="By default the one that the name of --out shows, or else json.",
)
@click.option("--language", help="By default the one that the name of FILE shows.")
@click.option("--edges", metavar="A,B", help="Keep only these kinds of edge, such as data_flow,control.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to standard output."
)
def command(
    file: Path, format: str | None, language: str | None, edges: str | None, out: Path | None
) -> None:
    """Show the code graph of a source file.

    FILE is a whole file or a bare function, or - for standard input. The HTML is one offline page, on
    which pointing at a variable shows its definitions and uses.
    """
    from peft_struct.graph import EDGE_KINDS
    from peft_struct.graph.drawing import draw_file

    if out and out.exists() and file.exists() and out.samefile(file):
        raise click.UsageError(f"--out would overwrite the source, {file}")
    format = format or _SUFFIXES.get(out.suffix.lower() if out else "", "json")
    kinds = (edges or "").lower().replace(",", " ").split() or EDGE_KINDS
    drawing = draw_file(file, format, language=language, edges=kinds).encode(errors="replace")
    if out is None or out == Path("-"):
        click.echo(drawing, nl=False)
    elif out.exists() and not out.is_file():  # a pipe or a device cannot be replaced
        out.write_bytes(drawing)
    else:
        from peft_struct.storage import replacing

        with replacing(out.resolve()) as partial:
            partial.write_bytes(drawing)
