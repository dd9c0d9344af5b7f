"""The `peft-struct` command. Each subcommand is the `command` of the module with its name."""

from collections import Counter
from importlib import import_module
from typing import Any

import click

from peft_struct.errors import InputError

COMMANDS = ("bench", "train", "predict", "export", "index", "score", "graph", "cache")


class PlainGroup(click.Group):
    """Lists commands in the order of their use, and gives no traceback for what the user can put right."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _refuse_repeats(command, click.Context(command, ctx, name), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory; give a smaller input, or more memory") from error


def _refuse_repeats(command: click.Command, context: click.Context, args: list[str]) -> None:
    """click would keep the last value of a repeated option, and drop the others without a word."""
    for option, times in Counter(command.make_parser(context).parse_args(list(args))[2]).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise click.UsageError(f"{option.opts[0]} takes one value, and was given {times} times", context)


class _Commands(PlainGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="peft-struct")
def main() -> None:
    """Tune code models cheaply, and compare the ways of doing it."""
