"""The report's plots, as SVG."""

import io
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from peft_struct.bench.report.summary import Summary, loss_curve, mean_and_spread
from peft_struct.metrics import METRICS

_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "svg.hashsalt": "peft-struct",  # the same results then give the same file
    "text.parse_math": False,
}
_MARKERS = "osD^vP*"


class Plot(NamedTuple):
    title: str
    file_name: str
    svg: bytes


def plots(summary: Summary) -> list[Plot]:
    """Draw each plot that has something to show."""
    drawn = []
    for title, file_name, draw in (
        (f"{METRICS[summary.headline].title} against trainable parameters", "report-score.svg", _draw_scores),
        ("Training loss, one line a run", "report-loss.svg", _draw_losses),
        (
            "Validation score, with a ring at the step that was kept",
            "report-validation.svg",
            _draw_validation,
        ),
    ):
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=(8, 3.6), layout="constrained")
            axes = figure.subplots()
            draw(axes, summary)
            if axes.has_data():
                figure.legend(loc="outside right upper")
                svg = io.BytesIO()
                figure.savefig(svg, format="svg", metadata={"Date": None})
                drawn.append(Plot(title, file_name, svg.getvalue()))
    return drawn


def _colour(index: int) -> tuple[float, float, float, float]:
    """Ten strong colours, then their ten pale partners."""
    return matplotlib.colormaps["tab20"]((2 * index + index // 10) % 20)


def _draw_scores(axes: Axes, summary: Summary) -> None:
    sizes = []
    for index, method in enumerate(summary.methods):
        if not method.finished:
            continue
        mean, spread = mean_and_spread(method.scores(summary.headline))
        if trainable := method.finished[0].get("trainable_parameters"):
            sizes.append(trainable)
            marker = _MARKERS[index % len(_MARKERS)]
            axes.errorbar(
                trainable, mean, spread, fmt=marker, capsize=3, color=_colour(index), label=method.name
            )
        else:
            # A logarithmic axis has no place for a method that trains nothing.
            axes.axhline(mean, linestyle="--", linewidth=1, color=_colour(index), label=method.name)
    # At least a decade, so that the axis has a labelled tick.
    axes.set(xscale="log", xlim=(min(sizes, default=1) / 4, max(sizes, default=1) * 4))
    axes.set(xlabel="Trainable parameters", ylabel=METRICS[summary.headline].title)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _draw_losses(axes: Axes, summary: Summary) -> None:
    for index, method in enumerate(summary.methods):
        labelled = set()
        for run in method.runs:
            if not (curve := loss_curve(run)):
                continue
            failed = run["status"] != "finished"
            label = f"{method.name} (failed)" if failed else method.name
            axes.plot(
                *zip(*curve, strict=True),
                color=_colour(index),
                linestyle=":" if failed else "-",
                linewidth=1.2,
                marker="." if len(curve) < 5 else "",
                label=None if label in labelled else label,
            )
            labelled.add(label)
    # A run that blew up would flatten every other curve, so the finished ones set the scale.
    highest = max(
        (loss for m in summary.scored for run in m.finished for _, loss in loss_curve(run)), default=0
    )
    axes.set(xlabel="Step", ylabel="Loss", ylim=(0, 1.05 * highest or None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_validation(axes: Axes, summary: Summary) -> None:
    for index, method in enumerate(summary.methods):
        for number, run in enumerate(run for run in method.finished if run.get("validation_curve")):
            scores = {step: score for step, score, _ in run["validation_curve"]}
            label = None if number else method.name
            axes.plot(
                list(scores), list(scores.values()), ".-", color=_colour(index), linewidth=1.2, label=label
            )
            axes.plot(
                run["best_step"],
                scores[run["best_step"]],
                "o",
                color=_colour(index),
                fillstyle="none",
                markersize=9,
            )
    axes.set(xlabel="Step", ylabel=METRICS[summary.headline].title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
