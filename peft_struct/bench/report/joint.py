"""A grid's joint table, like the papers': a row for each backbone and method, and columns for each task."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console

from peft_struct.bench.layout import GRID, GRID_VERSION, RESULTS
from peft_struct.bench.report import sections
from peft_struct.bench.report.pages import write_pages
from peft_struct.bench.report.privacy import shorten_paths
from peft_struct.bench.report.sections import MISSING, Section
from peft_struct.bench.report.summary import MethodRuns, Summary
from peft_struct.bench.report.terminal import print_sections
from peft_struct.metrics import METRICS
from peft_struct.storage import read_json

TITLE = "Methods by backbone and task"
Cells = dict[tuple[str, str], Summary]  # by the names of the backbone and the task


def write_joint_report(folder: str | Path) -> Path:
    """Write report.md, report.html and report.tex from a grid's run folders, and return the page's path."""
    empty: dict[str, Any] = dict.fromkeys(("plots", "context", "samples", "record"), ())
    return write_pages(Path(folder), {"title": TITLE, "findings": _findings(Path(folder)), **empty})


def print_joint_report(folder: str | Path, console: Console | None = None) -> None:
    """A terminal is too narrow for all tasks side by side, so each gets a table of its own."""
    print_sections(TITLE, _findings(Path(folder), apart=True), console)


def _findings(folder: Path, apart: bool = False) -> list[Section]:
    grid = read_json(folder / GRID, GRID_VERSION, ("settings", "cells"))
    places = list(dict.fromkeys(cell["backbone"] for cell in grid["cells"].values()))
    short = [Path(place).name for place in places]
    # Two folders may share their last part, as checkpoints called `model` do.
    names = {
        place: name if short.count(name) == 1 else f"{name} ({short[: at + 1].count(name)})"
        for at, (place, name) in enumerate(zip(places, short, strict=True))
    }
    cells: Cells = {}
    missing = []
    for name, cell in grid["cells"].items():
        if (folder / name / RESULTS).exists():
            summary = Summary(folder / name)
            cells[names[cell["backbone"]], summary.task["name"]] = summary
        if cell["error"] or not (folder / name / RESULTS).exists():
            cause = shorten_paths(
                cell["error"] or "not run yet", [*places, grid["settings"]["data"], str(folder.resolve())]
            )
            missing.append([names[cell["backbone"]], cell["task"] or MISSING, cause])
    if len(protocols := {each.protocol for summary in cells.values() for each in summary.scored}) > 1:
        for summary in cells.values():
            summary.label_protocols()
    tasks = list(dict.fromkeys(task for _, task in cells))
    scores = [_scores(cells, [task]) for task in tasks] if apart else [_scores(cells, tasks)]
    scores[-1].notes += [*_budgets(cells), *([sections.PROTOCOL_NOTE] if len(protocols) > 1 else [])]
    scores[-1].notes += [
        f"{task} on {backbone}, {note}"
        for (backbone, task), summary in cells.items()
        for note in sections.cautions(summary)
    ]
    novel = [_novel(cells, task) for task in tasks]
    found = [
        *scores,
        *novel,
        _comparisons(cells),
        _beside_paper(cells),
        Section("Not run", ["Backbone", "Task", "Cause"], "lll", missing),
    ]
    return [section for section in found if section.rows or section in novel]


def _scores(cells: Cells, tasks: list[str]) -> Section:
    keys = {task: summary.task["metrics"] for (_, task), summary in cells.items() if task in tasks}
    columns = [(task, key) for task in tasks for key in keys[task]]
    found: dict[str, dict[str, dict[str, MethodRuns]]] = {}  # by backbone, method and task
    for (backbone, task), summary in cells.items():
        for method in summary.methods:
            own = found.setdefault(backbone, {}).setdefault(method.name, {})
            own |= {task: method} if task in tasks else {}
    rows = []
    for backbone, methods in found.items():
        for name, own in methods.items():
            counts = sorted(count for each in own.values() for count in each.measured("trainable_parameters"))
            size = " to ".join(dict.fromkeys(f"{count / 1e6:.3f}M" for count in counts[:1] + counts[-1:]))
            seeds = ", ".join(dict.fromkeys(map(sections.seeds_cell, own.values())))
            scores = [
                sections.score_cell(own[task], key) if task in own else MISSING for task, key in columns
            ]
            rows.append([backbone, name, size or MISSING, seeds or MISSING, *scores])
    titles = [f"{task} " * (len(tasks) > 1) + METRICS[key].title for task, key in columns]
    header = ["Backbone", "Method", "Trainable", "Seeds", *titles]
    title = "Scores" if len(tasks) > 1 else f"Scores on {tasks[0]}"
    return Section(title, header, "ll" + "r" * (2 + len(columns)), rows, [])


def _novel(cells: Cells, task: str) -> Section:
    each = {
        backbone: sections.novel_scores(summary) for (backbone, own), summary in cells.items() if own == task
    }
    first = max(each.values(), key=lambda section: len(section.header))
    rows = [[backbone, *row] for backbone, section in each.items() for row in section.rows]
    return Section(
        f"{first.title}: {task}", ["Backbone", *first.header], "l" + first.align, rows, first.notes
    )


def _budgets(cells: Cells) -> list[str]:
    budgets = {
        (task, sections.budget(summary), summary.results["data"]["rows"]["test"]): None
        for (_, task), summary in cells.items()
    }
    notes = ["Mean ± standard deviation over seeds. A score without ± comes from one seed."]
    return notes + [f"{task}, {rows:,} test rows. {budget}" for task, budget, rows in budgets]


def _pairs(cells: Cells) -> Iterator[tuple[str, str, Summary, MethodRuns, Summary, MethodRuns]]:
    """Each method against LoRA or else the first, on its backbone. A lone one meets the first backbone's."""
    for (backbone, task), summary in cells.items():
        first, other = next((name, each) for (name, its_task), each in cells.items() if its_task == task)
        same_rows = other.results["data"]["hashes"] == summary.results["data"]["hashes"]
        models, others = (
            [method for method in each.predicted if method.has_model] for each in (summary, other)
        )
        if len(models) > 1:
            rival = summary.baseline or models[0]
            for each in summary.predicted:
                if each is not rival:
                    yield backbone, rival.name, summary, each, summary, rival
        elif models:
            for each in summary.predicted:
                if not each.has_model:
                    yield backbone, models[0].name, summary, each, summary, models[0]
            if other is not summary and others and same_rows:
                yield backbone, f"{others[0].name} on {first}", summary, models[0], other, others[0]


def _comparisons(cells: Cells) -> Section:
    pairs, rows = list(_pairs(cells)), []
    for backbone, label, summary, method, other, rival in pairs:
        compared = sections.comparison_cells(summary, method, other, rival, len(pairs))
        rows.append([summary.task["name"], backbone, method.name, label, *compared])
    header = ["Task", "Backbone", "Method", "Against", *sections.COMPARISON_HEADER]
    notes = [sections.comparison_note(len(pairs))]
    return Section("Differences in each task's first metric", header, "llllrrrl", rows, notes)


def _beside_paper(cells: Cells) -> Section:
    each = {key: sections.beside_paper(summary) for key, summary in cells.items()}
    rows = [[*key, *row] for key, section in each.items() for row in section.rows]
    notes = dict.fromkeys(
        f"{task} on {backbone}: {note}"
        for (backbone, task), section in each.items()
        for note in section.notes[1:]
    )
    first = next((section for section in each.values() if section.rows), next(iter(each.values())))
    return Section(
        first.title, ["Backbone", "Task", *first.header], "ll" + first.align, rows, [*first.notes[:1], *notes]
    )
