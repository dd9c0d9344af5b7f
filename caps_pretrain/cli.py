"""The `caps-pretrain` command. Torch is imported only inside the subcommands that need a model."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from caps_pretrain.targets import TARGETS, annotate, annotate_all, resolve_objective
from caps_pretrain.training.settings import DEFAULT_BACKBONE, PRESETS, SCHEDULES, SWITCH_UNITS, TRAINABLE
from peft_struct.analysis import MAX_SOURCE_BYTES, decode_source, language_of_file, resolve_language
from peft_struct.cli import PlainGroup
from peft_struct.cli.config_file import config
from peft_struct.cli.options import device, gradient_checkpointing, launched, report_to
from peft_struct.errors import InputError
from peft_struct.training.settings import PRECISIONS

_ABSTRACT_NAMES = click.option(
    "--abstract-names", is_flag=True, help="Leave variables' names out of the sememes."
)
_CORPUS_OPTIONS = {
    "hub": click.option(
        "--hub", multiple=True, metavar="ID[:CONFIG]", help="Read a Hub data set's train split."
    ),
    "exclude": click.option(
        "--exclude", multiple=True, metavar="PATH", help="Keep out the functions in this file or folder."
    ),
    "languages": click.option(
        "--language", "languages", multiple=True, help="Read only this language; repeatable."
    ),
    "max_chars": click.option(
        "--max-chars", type=int, help="Cut longer functions at a statement.  [default: 2000]"
    ),
    "strip_comments": click.option("--strip-comments", is_flag=True, help="Remove comments and docstrings."),
    "abstract_names": _ABSTRACT_NAMES,
    "validation_share": click.option(
        "--validation-share", type=float, help="Share held out.  [default: 0.05]"
    ),
    "workers": click.option("--workers", type=int, help="Processes that annotate.  [default: all cores]"),
}


def _corpus_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_CORPUS_OPTIONS.values()):
        command = option(command)
    return command


def _take_corpus_options(options: dict[str, Any]) -> dict[str, Any]:
    """Move those that the user gave out of `options`."""
    values = {name: options.pop(name) for name in _CORPUS_OPTIONS}
    source_of = click.get_current_context().get_parameter_source
    return {name: value for name, value in values.items() if source_of(name) != ParameterSource.DEFAULT}


def _setting(flag: str, text: str, **details: Any) -> Callable[..., Any]:
    """An option that overrides the preset, with each preset's value in its help."""
    values = {name: getattr(preset, flag[2:].replace("-", "_")) for name, preset in PRESETS.items()}
    standard, paper = values["standard"], values["paper"]
    note = (
        ""
        if standard is None
        else f"  [default: {standard}{'' if paper == standard else f'; paper: {paper}'}]"
    )
    return click.option(flag, help=text + note, **details)


@click.group(cls=PlainGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="peft-struct")
def main() -> None:
    """Pre-train a seq2seq model on the token types, sememes and dependencies of code (CAPS)."""


@main.command("annotate")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--objective", metavar="|".join(TARGETS), help="Print this target alone.  [default: the first three]"
)
@click.option("--language", help="Needed where the file's extension does not tell.")
@_ABSTRACT_NAMES
def annotate_command(file: str, objective: str | None, language: str | None, abstract_names: bool) -> None:
    """Print the targets of a source file, or with - of standard input."""
    name = "standard input" if file == "-" else file
    objective = objective and resolve_objective(objective)
    language = language or language_of_file(Path(file))
    if language is None:
        raise InputError(f"{name}: cannot tell the language; pass --language")
    with click.open_file(file, "rb") as stream:
        raw = stream.read(MAX_SOURCE_BYTES + 1)
    if len(raw) > MAX_SOURCE_BYTES:
        raise InputError(f"{name}: over the limit of {MAX_SOURCE_BYTES:,} bytes")
    try:
        code = decode_source(raw, resolve_language(language)).removeprefix("\ufeff")
        if objective:
            text = annotate(code, language, objective, abstract_names=abstract_names)
        else:
            targets = annotate_all(code, language, abstract_names=abstract_names)
            text = "\n".join(f"== {each} ==\n{target.rstrip()}\n" for each, target in targets.items())
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if sys.stdout.isatty():
        from peft_struct.progress import printable

        text = "\n".join(printable(line.rstrip("\r").expandtabs()) for line in text.split("\n"))
    click.echo(text.encode(), nl=not text.endswith(("\n", "\r")))


@main.command("build")
@config
@click.argument("sources", nargs=-1)
@click.option("--out", required=True, type=Path, metavar="FOLDER", help="Where the corpus goes.")
@_corpus_options
def build_command(sources: tuple[str, ...], out: Path, **options: Any) -> None:
    """Annotate the functions of source folders or CodeSearchNet files. The same command resumes."""
    from caps_pretrain.corpus import build_corpus

    build_corpus(sources, out, **_take_corpus_options(options))
    click.echo(f"The corpus is in {out}")


@main.command("train")
@config
@click.argument("sources", nargs=-1)
@click.option("--out", required=True, type=Path, metavar="FOLDER", help="Where the checkpoint goes.")
@click.option("--backbone", default=DEFAULT_BACKBONE, help="A seq2seq checkpoint: alias, Hub id or folder.")
@click.option(
    "--preset", type=click.Choice(list(PRESETS)), default="standard", help="Fills in the settings below."
)
@click.option("--objectives", metavar="A,B", help=f"Of {', '.join(TRAINABLE)}.  [default: the first three]")
@_setting("--schedule", "All objectives in each step, or one after another.", type=click.Choice(SCHEDULES))
@_setting("--switch-every", "Length of a sequential turn.  [default: one equal turn each]", type=int)
@_setting("--switch-unit", "What --switch-every counts.", type=click.Choice(SWITCH_UNITS))
@_setting("--steps", "Optimizer steps.", type=int)
@_setting("--batch-size", "Functions in a step, over all processes.", type=int)
@_setting("--accumulation", "Passes into which a batch is split, to save memory.", type=int)
@_setting("--learning-rate", "The highest rate.", type=float)
@_setting("--warmup-steps", "Steps until that rate.  [default: a tenth]", type=int)
@_setting("--max-length", "Most subwords in an input or a target.", type=int)
@_setting("--eval-rows", "Held-out functions scored for each objective and language.", type=int)
@_setting("--eval-every", "Steps between evaluations.", type=int)
@_setting("--precision", "auto is a half precision where the hardware has it.", type=click.Choice(PRECISIONS))
@_setting("--seed", "For the order of functions, noise and dropout.", type=int)
@device
@gradient_checkpointing
@report_to
@click.option("--checkpoint-seconds", default=300.0, help="How often the state is saved for resuming.")
@_corpus_options
def train_command(sources: tuple[str, ...], out: Path, **options: Any) -> None:
    """Train a checkpoint further. The same command resumes.

    SOURCES is a corpus from `build`, or anything that `build` takes, which is first built as OUT-corpus.
    """
    from caps_pretrain.training.run import pretrain

    with launched() as prints:
        pretrain(sources, out, corpus_options=_take_corpus_options(options), **options)
        if prints:
            click.echo(f"The checkpoint is in {out}")


@main.command("probe")
@click.argument("checkpoints", nargs=-1, required=True)
@click.option(
    "--data", multiple=True, required=True, metavar="PATH", help="A corpus, folder or file; repeatable."
)
@click.option("--language", help="Use only this language.")
@click.option("--pairs", default=100, help="Most pairs of tokens for one relation.")
@click.option("--max-length", default=256, help="Pass over functions with more subwords.")
@click.option("--seed", default=0, help="For the choice of pairs.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
def probe_command(checkpoints: tuple[str, ...], data: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure how much for, if-else and try-except tie their tokens together in one or more checkpoints."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from caps_pretrain.probe.impact import probe
    from caps_pretrain.probe.pairs import RELATIONS
    from peft_struct.progress import printable

    results = probe(checkpoints, data, **options)
    if as_json:
        click.echo(json.dumps([asdict(result) for result in results], indent=1))
        return
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
    for heading in (
        "Relation",
        "Checkpoint",
        "Pairs",
        "L1",
        "Control\nL1",
        "L2",
        "Control\nL2",
        "L2 ratio\n(95%)",
    ):
        table.add_column(heading, overflow="fold", no_wrap=heading != "Checkpoint")
    for each in sorted(results, key=lambda result: (*RELATIONS, "overall").index(result.relation)):
        norms = (f"{norm:.3g}" for norm in (each.l1, each.control_l1, each.l2, each.control_l2))
        ratio = f"{each.ratio:.2f} ({each.low:.2f}-{each.high:.2f})"
        table.add_row(each.relation, printable(each.checkpoint), str(each.pairs), *norms, ratio)
    Console(markup=False, emoji=False, highlight=False).print(table)
