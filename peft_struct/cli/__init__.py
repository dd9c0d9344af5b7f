"""The `peft-struct` command. Each subcommand is the `command` of the module with its name."""

from importlib import import_module
from typing import Any

import click

from peft_struct.errors import InputError

COMMANDS = ("bench", "train", "predict", "score", "graph")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="peft-struct")
def main() -> None:
    """Tune code models cheaply, and compare the ways of doing it."""
