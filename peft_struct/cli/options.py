"""The options that `bench` and `train` share. Their names are the fields of `bench.settings.Options`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from peft_struct.bench.presets import PRESETS
from peft_struct.bench.settings import Options
from peft_struct.cli.config_file import config
from peft_struct.errors import InputError, RunError
from peft_struct.training.settings import DEVICES, PRECISIONS

_BUDGETS = ("max_steps", "epochs")
POSITIVE = click.IntRange(min=1)


def _learning_rate(
    _: click.Context, __: click.Parameter, text: str | None
) -> float | dict[str, float] | None:
    if text is None:
        return None
    try:
        if "=" not in text:
            return float(text)
        pairs = [pair.split("=") for pair in text.split(",") if pair.strip()]
        rates = {method.strip().lower().replace("_", "-"): float(rate) for method, rate in pairs}
    except ValueError:
        raise click.BadParameter("give a number, or pairs such as lora=1e-3,pass-tuning=3e-3") from None
    if len(rates) < len(pairs):
        raise click.BadParameter("name each method once")
    return rates


def _number(name: str, text: str, **attributes: Any) -> Callable[..., Any]:
    return click.option(name, **{"type": POSITIVE, "metavar": "N", "help": text, **attributes})


columns = click.option(
    "--columns",
    metavar="PART=NAME,...",
    help="A table's columns. The parts are source, second, target and label.",
)
precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    default="auto",
    help="auto is a half precision where the hardware has instructions for one that suits the model.",
)
device = click.option(
    "--device",
    type=click.Choice(DEVICES, case_sensitive=False),
    default="auto",
    help="auto is the GPU if there is one.",
)
gradient_checkpointing = click.option(
    "--gradient-checkpointing", is_flag=True, help="Compute activations twice, to save memory."
)
report_to = click.option(
    "--report-to", metavar="A,B", default="none", help="Trackers, such as tensorboard or wandb."
)
quiet = click.option("--quiet", "-q", is_flag=True, help="Show no notes and no progress.")


def training_options(
    default_preset: str, repeatable: bool
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """With `repeatable`, --backbone and --task may each be given several times."""
    options = [
        config,
        click.option(
            "--backbone",
            required=True,
            multiple=repeatable,
            help="codet5, codet5-small, plbart, unixcoder, graphcodebert, codebert, a Hub id or a folder.",
        ),
        click.option(
            "--task",
            multiple=repeatable,
            help="summarize:LANGUAGE, translate:java-cs, translate:cs-java, refine:small, "
            "refine:medium, concode, defect, clone, edits, varmisuse or varmisuse:locate; for your own data, "
            "generation, classification, pair, regression or multilabel.  "
            "[default: read off --data, else summarize:stdlib]",
        ),
        click.option(
            "--data",
            metavar="PATH",
            help="A folder in CodeXGLUE's layout, a table, a folder of tables, or a folder of source code.  "
            "[default: the Hub]",
        ),
        click.option("--fixes", metavar="TABLE", help="For varmisuse:locate: real fixes to train on too."),
        columns,
        click.option("--language", help="The programming language of your own sources."),
        click.option("--target-language", help="The programming language of your own targets."),
        click.option(
            "--labels", metavar="A,B,...", help="Your classes in order; of two, the positive one second."
        ),
        _number("--limit", "The most rows in each split."),
        _number("--eval-limit", "The most validation and test rows; 0 for all.", type=click.IntRange(min=0)),
        _number("--max-chars", "Keep only rows with no side longer than this."),
        click.option(
            "--preset",
            type=click.Choice(list(PRESETS), case_sensitive=False),
            default=default_preset,
            help="Fills in the budget, lengths and beams that no option gives.",
        ),
        _number("--max-steps", "Train for this many steps."),
        _number("--epochs", "Or for this many passes over the rows.", type=float),
        click.option(
            "--learning-rate",
            metavar="RATE",
            callback=_learning_rate,
            help="One number, or method=rate pairs joined by commas.  [default: each method's own]",
        ),
        _number("--batch-size", "Rows in a step, over all ranks together."),
        _number("--accumulation", "Split each batch into this many passes, to save memory.", default=1),
        _number("--source-length", "The most tokens in an input."),
        _number("--target-length", "The most tokens in a target."),
        _number("--beams", "Beams for generation; 1 is greedy."),
        _number("--num-virtual-tokens", "The length of a prefix. The paper uses 32 and 64.  [default: 32]"),
        _number("--eval-every", "Steps between validations.  [default: each epoch or tenth of the run]"),
        _number(
            "--patience",
            "Stop after this many validations without a gain; 0 never.",
            type=click.IntRange(min=0),
        ),
        precision,
        click.option(
            "--load-in-4bit", is_flag=True, help="Store the frozen backbone in 4 bits, with bitsandbytes."
        ),
        click.option(
            "--no-chat-template",
            "chat_template",
            flag_value=False,
            default=True,
            help="Give an instruction model the bare source.",
        ),
        device,
        gradient_checkpointing,
        report_to,
        _number(
            "--checkpoint-seconds", "Time between checkpoints.", type=click.FloatRange(min=0), default=120
        ),
        click.option("--out", metavar="DIR", help="The folder to write or resume.  [default: under runs/]"),
        quiet,
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def make_options(**given: Any) -> Options:
    """A budget on the command line replaces that of the config file, also one in the other unit."""
    source_of = click.get_current_context().get_parameter_source
    if ParameterSource.COMMANDLINE in map(source_of, _BUDGETS):
        given |= {name: None for name in _BUDGETS if source_of(name) == ParameterSource.DEFAULT_MAP}
    return Options(**given)


@contextmanager
def launched() -> Iterator[bool]:
    """Around a command that runs a model. Yields whether this process is the one that prints."""
    import torch.distributed

    from peft_struct.training.ranks import describe, is_out_of_memory

    def leave() -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    try:
        yield os.environ.get("RANK", "0") == "0"
    except (RunError, InputError, click.ClickException) as error:
        # Every rank raises these. After any other error, leaving could wait for ranks still at work.
        leave()
        raise click.ClickException(str(error)) from error
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise click.ClickException(describe(error)) from error
    leave()
