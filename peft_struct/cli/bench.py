from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from peft_struct.bench.layout import error_file
from peft_struct.bench.methods import DEFAULT_METHODS, METHODS
from peft_struct.bench.settings import Options
from peft_struct.cli.options import POSITIVE, launched, training_options

if TYPE_CHECKING:
    from peft_struct.bench.plan import Plan


@click.command("bench")
@training_options(default_preset="quick")
@click.option("--methods", default=",".join(DEFAULT_METHODS), help=f"Any of {', '.join(METHODS)}; or all.")
@click.option("--seeds", type=POSITIVE, metavar="N", default=1, help="Run each method with seeds 0 to N-1.")
@click.option("--tune", is_flag=True, help="Choose each method's rate among three, on validation rows.")
@click.option("--rename-variables", "rename", is_flag=True, help="Also score with other local names.")
@click.option("--samples", is_flag=True, help="Quote test rows in the report, even your own.")
@click.option("--dry-run", is_flag=True, help="Show the plan. Nothing is downloaded, trained or written.")
def command(
    methods: str,
    seeds: int,
    tune: bool,
    rename: bool,
    samples: bool,
    dry_run: bool,
    out: str | None,
    quiet: bool,
    **given: Any,
) -> None:
    """Train each method on one task, score it, and compare.

    After an interruption the same command resumes. With more methods or seeds it extends the folder.
    """
    options = Options(**given)
    names = methods.split(",")
    with launched() as prints:
        if dry_run:
            from peft_struct.bench.plan import plan_benchmark

            plan = plan_benchmark(options, methods=names, seeds=seeds, tune=tune, out=out)
            if prints:
                _print_plan(plan)
            return

        from peft_struct.bench.benchmark import run_benchmark
        from peft_struct.bench.report import print_report
        from peft_struct.running.ranks import Ranks

        folder, runs = run_benchmark(
            options,
            methods=names,
            seeds=seeds,
            tune=tune,
            rename=rename,
            samples=samples,
            out=out,
            quiet=quiet,
        )
        # The others wait, since a launcher kills every rank as soon as one exits with an error.
        Ranks(options.device).first(lambda: print_report(folder, samples=samples))
        if prints:
            click.echo(f"Wrote results.json, report.md and report.html to {folder}")
        if failed := [run for run in runs if run["status"] == "failed"]:
            raise click.ClickException(
                f"{len(failed)} of {len(runs)} runs failed; see {error_file(folder, failed[0]['folder'])}"
            )


def _print_plan(plan: "Plan") -> None:
    from peft_struct.running.progress import printable

    facts = {name: value for name, value in asdict(plan.settings).items() if value not in (None, ())}
    if plan.data is not None:
        train, validation, test = map(len, (plan.data.train, plan.data.validation, plan.data.test))
        facts["rows"] = f"{train:,} train, {validation:,} validation, {test:,} test"
        facts["steps"] = plan.settings.steps(train)
    facts["out"] = plan.folder
    lines = [f"{name:<20}{value}" for name, value in facts.items()]
    lines += ["", f"{'method':<20}{'seed':<6}learning rate"]
    for method, seed in plan.runs:
        rates = plan.candidates(method) if plan.tune else [plan.rates[method]]
        state = "  (finished)" if (method, seed) in plan.finished else ""
        lines.append(f"{method:<20}{seed:<6}{' or '.join(f'{rate:g}' for rate in rates)}{state}")
    click.echo("\n".join(map(printable, lines)))
