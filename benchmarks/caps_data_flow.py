"""Does CAPS teach data flow? LoRA on variable misuse, from starts pre-trained on equally many tokens.

    python benchmarks/caps_data_flow.py CORPUS --backbone facebook/bart-base --tokens 6000000 --out study

A token is a subword of an input or of a target. The same command resumes, and two that name
different starts can run at once.
"""

import shlex
from itertools import accumulate
from pathlib import Path
from typing import Any

import click

from caps_pretrain import OBJECTIVES
from caps_pretrain.corpus import open_corpus
from caps_pretrain.training.run import pretrain
from caps_pretrain.training.settings import DEFAULT_BACKBONE, resolve_settings
from caps_pretrain.training.setup import Setup
from peft_struct import cli
from peft_struct.backbones.checkpoints import locate
from peft_struct.bench.report.summary import Summary, mean_and_spread
from peft_struct.training.ranks import Ranks

STARTS = {
    "none": (),
    "denoising": ("denoising",),
    "caps": OBJECTIVES,
    "dependencies": ("dependencies",),
    "dependency-lists": ("dependency-lists",),
}
CONTROLS = ("none", "denoising")
MOST_STEPS = 10**6


@click.command(context_settings={"show_default": True})
@click.argument("corpus")
@click.option("--out", required=True, type=Path)
@click.option("--backbone", default=DEFAULT_BACKBONE)
@click.option("--tokens", required=True, type=click.IntRange(1), help="What each start is pre-trained on.")
@click.option("--start", "starts", multiple=True, type=click.Choice(list(STARTS)), default=list(STARTS))
@click.option("--bench", default="--tune --seeds 3", help="Further options of `peft-struct bench`.")
@click.option("--batch-size", default=16, help="Functions in a step of pre-training.")
@click.option("--learning-rate", default=1e-4, help="That of pre-training.")
@click.option("--eval-rows", default=32, help="Held-out functions on which pre-training is scored.")
def main(
    corpus: str, out: Path, backbone: str, tokens: int, starts: tuple[str, ...], bench: str, **settings: Any
) -> None:
    """CORPUS comes from `caps-pretrain build`, and should hold none of the functions that `bench` scores."""
    for start in starts:
        checkpoint = backbone
        if objectives := STARTS[start]:
            checkpoint = str(out / start / "model")
            steps, seen = steps_for(tokens, corpus, backbone, objectives=objectives, **settings)
            click.echo(f"{start}: {seen:,} tokens in {steps:,} steps")
            pretrain(corpus, checkpoint, backbone=backbone, objectives=objectives, steps=steps, **settings)
        own = ["--methods", "lora", "--backbone", checkpoint, "--out", str(out / start / "bench")]
        cli.main.main(["bench", "--task", "varmisuse", *shlex.split(bench), *own], standalone_mode=False)
    click.echo(table({start: Summary(out / start / "bench") for start in starts}))


def steps_for(tokens: int, corpus: str, backbone: str, **changes: Any) -> tuple[int, int]:
    """The fewest steps that hold so many tokens, and the tokens that they hold."""
    settings = resolve_settings("standard", steps=MOST_STEPS, **changes)
    setup = Setup(locate(backbone), open_corpus(corpus), settings, Ranks())
    totals = accumulate(
        sum(len(row.source) + len(row.target) for rows in setup.step_rows(step)[0] for row in rows)
        for step in range(MOST_STEPS)
    )
    return next((steps, total) for steps, total in enumerate(totals, 1) if total >= tokens)


def table(summaries: dict[str, Summary]) -> str:
    """Each start's test score, and its lead over each control with the paired bootstrap's interval."""
    loras = {start: summary.baseline for start, summary in summaries.items()}
    controls = [start for start in CONTROLS if loras.get(start)]
    rows = [["Start", "Rate", "Seeds", "Accuracy", *(f"Against `{start}`" for start in controls)]]
    rows.append(["---"] * len(rows[0]))
    for start, lora in loras.items():
        if lora is None:
            rows.append([f"`{start}`", "no run finished"])
            continue
        scores = lora.scores("accuracy")
        mean, spread = mean_and_spread(scores)
        leads = (
            "{:+.1f} ({:.1f} to {:.1f})".format(
                *summaries[start].compare(lora, summaries[control], loras[control], comparisons=1)
            )
            if control != start
            else ""
            for control in controls
        )
        score = f"{mean:.1f}" if spread is None else f"{mean:.1f} ± {spread:.1f}"
        rows.append([f"`{start}`", f"{lora.finished[0]['learning_rate']:g}", str(len(scores)), score, *leads])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    main()
