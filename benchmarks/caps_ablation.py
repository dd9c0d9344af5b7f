"""The leave-one-objective-out study of the CAPS paper (its Tables V and VI).

    python benchmarks/caps_ablation.py CORPUS --out ablation --preset paper

Pre-trains once with all three objectives and once without each, tunes every checkpoint and the backbone
itself with each `--bench` line, and probes them all. The same command resumes.
"""

import json
import shlex
from pathlib import Path
from statistics import fmean

import click

from caps_pretrain import OBJECTIVES
from caps_pretrain import cli as caps
from caps_pretrain.training.settings import DEFAULT_BACKBONE
from peft_struct import cli as peft_struct

PAPER_TASKS = ("defect", "translate:cs-java", "clone")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("corpus")
@click.argument("train_options", nargs=-1, type=click.UNPROCESSED)
@click.option("--out", required=True, type=Path)
@click.option("--backbone", default=DEFAULT_BACKBONE)
@click.option(
    "--bench",
    "benches",
    multiple=True,
    default=[f"--task {task} --preset caps" for task in PAPER_TASKS],
    help="Options of `peft-struct bench`, in one string; repeatable. By default the paper's three tasks.",
)
def main(
    corpus: str, train_options: tuple[str, ...], out: Path, backbone: str, benches: tuple[str, ...]
) -> None:
    """CORPUS comes from `caps-pretrain build`. Options not listed here go to `caps-pretrain train`."""
    variants = {"all": OBJECTIVES} | {
        f"without-{left_out}": tuple(each for each in OBJECTIVES if each != left_out)
        for left_out in OBJECTIVES
    }
    checkpoints = {"no-pre-training": backbone}
    for name, objectives in variants.items():
        checkpoints[name] = str(out / name / "model")
        own = ["--backbone", backbone, "--out", checkpoints[name], "--objectives", ",".join(objectives)]
        run(caps.main, "train", corpus, *train_options, *own)

    lines = ["| Task | Pre-training | Method | Scores, mean over seeds |", "|---|---|---|---|"]
    for number, options in enumerate(benches, 1):
        for name, checkpoint in checkpoints.items():
            folder = out / name / f"bench-{number}"
            run(
                peft_struct.main,
                "bench",
                *shlex.split(options),
                "--backbone",
                checkpoint,
                "--out",
                str(folder),
            )
            results = json.loads((folder / "results.json").read_text(encoding="utf-8"))
            for method in dict.fromkeys(each["method"] for each in results["runs"]):
                runs = [each for each in results["runs"] if each["method"] == method]
                scores = (
                    f"{key} {fmean(each['metrics'][key] for each in runs):.2f}"
                    for key in results["task"]["metrics"]
                )
                lines.append(f"| {results['task']['name']} | {name} | {method} | {', '.join(scores)} |")
    (out / "ablation.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    click.echo("\n".join(lines))
    run(caps.main, "probe", *checkpoints.values(), "--data", corpus)


def run(program: click.Group, *arguments: str) -> None:
    """A command that fails raises a ClickException, which ends the study with its message."""
    program.main(list(arguments), standalone_mode=False)


if __name__ == "__main__":
    main()
