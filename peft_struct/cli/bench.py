"""`peft-struct bench`"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from peft_struct.bench.layout import error_file
from peft_struct.bench.settings import Options
from peft_struct.cli.options import POSITIVE, launched, make_options, training_options
from peft_struct.training.methods import METHODS


@click.command("bench")
@training_options(default_preset="quick", repeatable=True)
@click.option(
    "--methods",
    metavar="A,B,...",
    help=f"Any of {', '.join(METHODS)}, or a peft config's JSON file, each also as "
    "METHOD+retrieval; or all.  [default: none,lora,pass-tuning; for caps, full; for generation also "
    "copy,nearest and, outside the papers' presets, lora+retrieval]",
)
@click.option("--seeds", type=POSITIVE, metavar="N", default=1, help="Run each method with seeds 0 to N-1.")
@click.option("--tune", is_flag=True, help="Search for each method's learning rate on validation rows.")
@click.option("--rename-variables", "rename", is_flag=True, help="Also score with other local names.")
@click.option("--samples", is_flag=True, help="Quote test rows in the report, even your own.")
@click.option("--dry-run", is_flag=True, help="Show the plan. Nothing is downloaded, trained or written.")
def command(
    backbone: tuple[str, ...], task: tuple[str, ...], methods: str | None, dry_run: bool, **given: Any
) -> None:
    """Train each method, score it, and compare.

    Several of --backbone or --task make a grid, with one table over all of it. After an interruption the
    same command resumes. With more methods or seeds it extends the folder.
    """
    run: dict[str, Any] = {
        name: given.pop(name) for name in ("seeds", "tune", "rename", "samples", "out", "quiet")
    }
    run["methods"] = None if methods is None else methods.split(",")
    options = make_options(backbone=backbone[0], task=task[0] if task else None, **given)
    with launched() as prints:
        from peft_struct.bench.benchmark import run_benchmark
        from peft_struct.bench.grid import grid_cells, run_grid
        from peft_struct.bench.report import print_report
        from peft_struct.bench.report.joint import print_joint_report
        from peft_struct.training.ranks import Ranks

        is_grid = len(backbone) > 1 or len(task) > 1
        if dry_run:
            folder, cells, _ = grid_cells(options, backbone, task, run["tune"], run["out"])
            plans = (
                [(cell, folder / name) for name, cell in cells.items()]
                if is_grid
                else [(options, run["out"])]
            )
            text = "\n\n".join(_plan_text(cell, out, run) for cell, out in plans)
            click.echo(text if prints else "", nl=prints)
            return
        if is_grid:
            folder, outcomes = run_grid(options, backbones=backbone, tasks=task, **run)
        else:
            folder, runs = run_benchmark(options, **run)
            outcomes = {"": runs}
        # The others wait, since a launcher kills every rank as soon as one exits with an error.
        Ranks(options.device).first(
            lambda: print_joint_report(folder) if is_grid else print_report(folder, samples=run["samples"])
        )
        if prints:
            click.echo(f"Wrote {'' if is_grid else 'results.json and '}report.md, .html and .tex to {folder}")
        _require_success(folder, outcomes)


def _require_success(folder: Path, outcomes: dict[str, Any]) -> None:
    if refused := [name for name, outcome in outcomes.items() if isinstance(outcome, str)]:
        raise click.ClickException(
            f"{len(refused)} of {len(outcomes)} cells could not run; {refused[0]}: {outcomes[refused[0]]}"
        )
    runs = [(name, run) for name, outcome in outcomes.items() for run in outcome]
    if failed := [
        error_file(folder / name, run["folder"]) for name, run in runs if run["status"] == "failed"
    ]:
        raise click.ClickException(f"{len(failed)} of {len(runs)} runs failed; see {failed[0]}")


def _plan_text(options: Options, out: str | Path | None, run: dict[str, Any]) -> str:
    from peft_struct.bench.plan import make_plan, preview
    from peft_struct.bench.rate_search import first_rates
    from peft_struct.progress import printable

    settings, task, data = preview(options)
    plan = make_plan(options, settings, task, run["methods"], run["seeds"], run["tune"], out)
    facts = {name: value for name, value in asdict(settings).items() if value not in (None, (), {})}
    if data is not None:
        facts["rows"] = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
        facts["steps"] = settings.steps(len(data.train))
    lines = [f"{name:<20}{value}" for name, value in (facts | {"out": plan.folder}).items()]
    lines += ["", f"{'method':<27} {'seed':<6}learning rate"]
    for method, seed in plan.runs:
        rate = plan.rates.get(plan.methods[method].base_name)
        rates = [] if rate is None else first_rates(rate) if plan.tune else [rate]
        state = "  (finished)" if (method, seed) in plan.finished else ""
        lines.append(f"{method:<27} {seed:<6}{' or '.join(f'{rate:g}' for rate in rates)}{state}")
    return "\n".join(map(printable, lines))
