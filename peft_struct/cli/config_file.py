"""`--config FILE`: any of a command's options, from TOML."""

import tomllib
from pathlib import Path
from typing import Any

import click


def _read(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        stated = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}") from None
    options = {
        flag.removeprefix("--"): option
        for option in context.command.params
        for flag in option.opts
        if flag.startswith("--") and option.expose_value
    }
    defaults: dict[str, Any] = {}
    for key, value in stated.items():
        option = options.get(key.lower().replace("_", "-"))
        if option is None or option.name in defaults:
            raise click.BadParameter(
                f"{path}: {key!r} is {'given twice' if option else 'not an option of this command'}"
            )
        defaults[str(option.name)] = (
            [_as_typed(each) for each in (value if isinstance(value, list) else [value])]
            if option.multiple
            else _as_typed(value)
        )
    context.default_map = defaults


def _as_typed(value: Any) -> str:
    """A value as it would stand on the command line, so that it is checked in the same way."""
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


config = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_read,
    help="A TOML file of options, such as `max-steps = 100`. The command line wins.",
)
