"""`peft-struct cache`"""

import click


@click.command()
@click.option("--prune", is_flag=True, help="Remove entries, the least recently used first.")
@click.option(
    "--keep", type=click.FloatRange(0, 1e9), default=0, metavar="GB", help="What --prune may leave."
)
def command(prune: bool, keep: float) -> None:
    """Show or prune the cache of prepared rows and graphs. Nothing in it is needed to resume or predict."""
    from peft_struct.data import cache

    if keep and not prune:
        raise click.UsageError("--keep belongs to --prune")
    if prune:
        cache.prune(int(keep * 1e9))
    sizes = cache.entry_sizes()
    click.echo(
        f"{cache.cache_folder()}: {len(sizes):,} entries, {sum(sizes.values()) / 1e9:.2f} GB. "
        f"The cap is {cache.cap_bytes() / 1e9:g} GB, which {cache.CAP_VARIABLE} sets."
    )
