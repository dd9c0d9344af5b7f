"""The report in a terminal of 80 columns or more."""

from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from peft_struct.bench.report import sections
from peft_struct.bench.report.escaping import shorten, visible
from peft_struct.bench.report.sections import Section
from peft_struct.bench.report.summary import Summary, loss_curve

CELL_CHARACTERS = 200
CURVE_COLUMNS = 24


def print_report(folder: str | Path, console: Console | None = None, *, samples: bool = False) -> None:
    """Print the results in a benchmark folder. The scores come last, where they stay in view."""
    console = console or Console()
    summary = Summary(folder, samples)
    sample = [
        Section(
            f"Sample: {sample.title.lower()}",
            [],
            "ll",
            [[label, " ".join(text.split())] for label, text in sample.texts],
        )
        for sample in sections.samples(summary)[:1]
    ]
    losses = _losses(summary, "_.-=*#" if console.options.ascii_only else "▁▂▃▄▅▆▇█")
    shown = [*sample, *losses, *sections.context(summary), *sections.findings(summary)]
    print_sections(sections.title(summary), shown, console)


def print_sections(title: str, shown: list[Section], console: Console | None) -> None:
    console = console or Console()
    console.print(_text(title, console, "bold underline"))
    for section in shown:
        _print_section(section, console)


def _text(text: str, console: Console, style: str = "") -> Text:
    """Wrap users' text so that neither rich nor the terminal acts on it, in characters the terminal has."""
    return Text(visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def _print_section(section: Section, console: Console) -> None:
    console.print()
    console.print(_text(section.title, console, "bold"))
    if section.rows:
        table = Table(
            box=box.SIMPLE_HEAD,
            show_header=bool(section.header),
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
            padding=(
                0,
                1 if len(section.align) < 6 else 0,
            ),  # four metrics with their spreads are a tight fit
        )
        for index, side in enumerate(section.align):
            table.add_column(
                _text(section.header[index] if section.header else "", console),
                justify="right" if side == "r" else "left",
                overflow="fold",
            )
        for row in section.rows:
            table.add_row(*(_text(shorten(cell, CELL_CHARACTERS), console) for cell in row))
        console.print(table)
    for note in section.notes:
        console.print(_text(note, console, "dim"))


def _losses(summary: Summary, levels: str) -> list[Section]:
    """One row a method, for its first finished run; all rows share one scale."""
    curves = {
        method.name: np.array([loss for _, loss in curve])
        for method in summary.scored
        if (curve := loss_curve(method.finished[0]))
    }
    if not curves:
        return []
    every = np.concatenate(list(curves.values()))
    steps = np.linspace(every.min(), every.max(), len(levels) + 1)[1:-1]
    rows = []
    for name, losses in curves.items():
        means = [part.mean() for part in np.array_split(losses, min(len(losses), CURVE_COLUMNS))]
        line = "".join(levels[level] for level in np.searchsorted(steps, means))
        rows.append([name, f"{losses[0]:.3f}", line, f"{losses[-1]:.3f}"])
    return [Section("Training loss, first seed", ["Method", "First", "Curve", "Last"], "lrlr", rows)]
