"""What the report says, as plain text that each of its three forms escapes and lays out."""

import json
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.filesize import decimal

from peft_struct.bench.report.paper import differences, paper_figures
from peft_struct.bench.report.summary import BASELINE, MethodRuns, Summary, mean_and_spread
from peft_struct.metrics import METRICS, Comparison
from peft_struct.metrics.codebleu import PARTS
from peft_struct.metrics.significance import CONFIDENCE
from peft_struct.tasks.kinds import KINDS

MISSING = "-"
# A handful of rows that all favour one method give an interval clear of 0 by luck alone.
FEWEST_ROWS_FOR_A_VERDICT = 30
COMPARISON_HEADER = ["Difference", f"{CONFIDENCE:.0%} interval", "p", "Verdict"]
PROTOCOL_NOTE = (
    "Runs that name a protocol come from an earlier release, and do not compare fairly with the others. "
    "Protocol 1 kept the last step's weights and did not validate during training. "
    "Protocol 2 gave a model fewer features of each variable."
)

_DATA_COUNTS = {
    "rows": "Rows",
    "cut": "Rows cut to the length limit",
    "partly_parsed": "Rows only partly parsed",
    "train_test_overlap": "Test rows also in train",
    "unwritable_targets": "Targets the tokenizer cannot write",
}
_COUNT_NAMES = {"inputs": "by input", "rows": "by input and answer"}


@dataclass
class Section:
    """A table and the sentences that go under it. `align` has `l` or `r` for each column."""

    title: str
    header: list[str]
    align: str
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


@dataclass
class Sample:
    """One test row: its inputs, its reference and each method's prediction, as (label, text)."""

    title: str
    texts: list[tuple[str, str]]


def title(summary: Summary) -> str:
    return f"{summary.task['name']} on {summary.results['backbone']}"


def findings(summary: Summary) -> list[Section]:
    """The sections that say how the methods did."""
    return _present(
        summary,
        _scores,
        novel_scores,
        _retrieval,
        _failures,
        _outputs,
        _against_lora,
        _renamed,
        beside_paper,
        _codebleu_parts,
    )


def context(summary: Summary) -> list[Section]:
    """The sections that say what the scores cost, and what they were measured on."""
    return _present(summary, _sizes, _speed, _data)


def record(summary: Summary) -> list[Section]:
    """The sections that someone repeating the benchmark needs."""
    return _present(summary, _runs, _tuning, _setup)


def samples(summary: Summary) -> list[Sample]:
    labels = summary.task.get("labels") or ()

    def answer(value: Any) -> str:
        if isinstance(value, list) and KINDS[summary.task["kind"]].locates:
            return (
                f"{value[1]} at character {value[0]}{' (not reported)' * (False in value[2:])}"
                if value
                else "no bug"
            )
        if isinstance(value, list):
            return ", ".join(map(answer, value))
        return labels[value] if isinstance(value, int) and value < len(labels) else str(value)

    found = []
    for index in summary.sample_rows():
        row = summary.test_rows[index]
        texts = [("input", row["source"])]
        if row.get("second") is not None:
            texts.append(("second input", row["second"]))
        texts.append(("reference", answer(row["reference"])))
        for method in summary.predicted:
            prediction = summary.predictions[method.name][0][index]
            texts.append((f"{method.name}, seed {method.finished[0]['seed']}", answer(prediction)))
        found.append(Sample(f"Test row {index + 1:,}", texts))
    return found


def _present(summary: Summary, *builders: Callable[[Summary], Section]) -> list[Section]:
    built = (build(summary) for build in builders)
    return [section for section in built if section.rows or section.notes]


def score_cell(method: MethodRuns, key: str) -> str:
    return _mean(method.scores(key)) if method.finished else "failed"


def _mean(scores: list[float]) -> str:
    if not scores:
        return MISSING
    mean, spread = mean_and_spread(scores)
    return f"{mean:.2f}" if spread is None else f"{mean:.2f} ± {spread:.2f}"


def seeds_cell(method: MethodRuns) -> str:
    finished, run = len(method.finished), len(method.runs)
    return str(run) if finished == run else f"{finished} of {run}"


def _scores(summary: Summary) -> Section:
    keys = summary.task["metrics"]
    rows = [[m.name, seeds_cell(m), *(score_cell(m, key) for key in keys)] for m in summary.methods]
    seeds = [len(method.finished) for method in summary.scored]
    if not seeds:
        note = "No run has finished."
    elif max(seeds) == 1:
        note = "One seed: how much another seed would move these scores is unknown."
    else:
        note = "Mean ± standard deviation over seeds."
        if min(seeds) == 1:
            note += " A score without ± comes from one seed."
    notes = [note, budget(summary), *([PROTOCOL_NOTE] if summary.mixes_protocols else [])]
    notes += cautions(summary)
    if (baseline := summary.results.get("baseline")) and all(each.name != "copy" for each in summary.scored):
        scores = ", ".join(f"{METRICS[key].title} {baseline['metrics'][key]:.2f}" for key in keys)
        notes.append(f"Without a model, {baseline['name']} scores {scores}.")
    header = ["Method", "Seeds", *(METRICS[key].title for key in keys)]
    return Section("Scores", header, "l" + "r" * (len(keys) + 1), rows, notes)


def novel_scores(summary: Summary) -> Section:
    title, keys = "Scores on test rows with no near-duplicate in training", summary.task["metrics"]
    known, rows = summary.results["data"].get("near_duplicates"), summary.results["data"]["rows"]["test"]
    if known is None:
        return Section(title, [], "", [], ["Run the same command again to have these rows found and scored."])
    if not known:
        return Section(title, [], "", [], ["No test row has one, so these are the scores above."])
    table = [
        [method.name, *(_mean(method.scores(key, "novel_metrics")) for key in keys)]
        for method in summary.scored
    ]
    note = (
        f"{len(known):,} of the {rows:,} test rows are left out: their input has four fifths of its tokens "
        "in common with a training row's, in the same order."
    )
    header = ["Method", *(METRICS[key].title for key in keys)]
    return Section(title, header, "l" + "r" * len(keys), table if len(known) < rows else [], [note])


def _retrieval(summary: Summary) -> Section:
    def threshold(value: float) -> str:
        return f"{value:.2f}" if value <= 1 else "never"

    rows = [
        [
            method.name,
            str(run["seed"]),
            threshold(fitted["steer_from"] if fitted["bonus"] else math.inf),
            f"{fitted['bonus']:g}",
            threshold(fitted["stand_in_from"]),
        ]
        for method in summary.scored
        for run in method.finished
        if (fitted := run.get("guidance"))
    ]
    header = ["Method", "Seed", "Steers from", "Bonus", "Stands in from"]
    notes = ["The similarities from which a neighbour's answer is used, as fitted on validation rows."]
    return Section("Retrieval", header, "lrrrr", rows, notes if rows else [])


def cautions(summary: Summary) -> list[str]:
    """The finished runs whose scores say less than they seem to."""
    return [
        f"{method.name}, seed {run['seed']}: {text}."
        for method in summary.scored
        for run in method.finished
        for text in (
            run.get("failure"),
            run.get("divergence") and f"it diverged, and step {run['best_step']:,} is scored",
        )
        if text
    ]


def budget(summary: Summary) -> str:
    settings = summary.results["settings"]
    rates = "chosen on validation data" if settings["tune"] else "not tuned"
    return f"Preset {settings['preset']}; training steps: {settings['steps']:,}; learning rates {rates}."


def _failures(summary: Summary) -> Section:
    rows = [
        [run["method"], str(run["seed"]), run.get("error") or "no cause was recorded"]
        for run in summary.results["runs"]
        if run["status"] != "finished"
    ]
    notes = ["Failed runs are left out of every mean and comparison, which flatters their method."]
    return Section("Failed runs", ["Method", "Seed", "Cause"], "lrl", rows, notes if rows else [])


def _outputs(summary: Summary) -> Section:
    rows = [
        [method.name, str(run["seed"]), *(f"{run['outputs'][key]:,}" for key in ("unfinished", "empty"))]
        for method in summary.scored
        for run in method.finished
        if any(run.get("outputs", {}).values())
    ]
    note = (
        f"Of {summary.results['data']['rows']['test']:,} outputs. An unfinished one stopped at "
        f"{summary.task.get('target_length')} tokens. Both kinds are scored as they are."
    )
    header = ["Method", "Seed", "Unfinished", "Empty"]
    return Section("Unfinished and empty outputs", header, "lrrr", rows, [note] if rows else [])


def _verdict(comparison: Comparison, seeds: int, rows: int) -> str:
    if rows < FEWEST_ROWS_FOR_A_VERDICT:
        return "too few rows to say"
    if comparison.low <= 0 <= comparison.high:
        return "no clear difference"
    return ("ahead" if comparison.low > 0 else "behind") + (" on one seed" if seeds == 1 else "")


def comparison_cells(
    summary: Summary, method: MethodRuns, other: Summary, rival: MethodRuns, comparisons: int
) -> list[str]:
    found = summary.compare(method, other, rival, comparisons)
    verdict = _verdict(found, min(len(method.finished), len(rival.finished)), len(summary.test_rows))
    return [
        f"{found.difference:+.2f}",
        f"{found.low:+.2f} to {found.high:+.2f}",
        f"{found.p_value:.3f}",
        verdict,
    ]


def comparison_note(comparisons: int) -> str:
    corrected = f" Intervals and p-values have Bonferroni's correction for {comparisons} comparisons."
    return (
        f"Paired bootstrap over the test rows and the seeds.{corrected if comparisons > 1 else ''} "
        "A method is ahead or behind only if its interval excludes 0. "
        "With one seed, the interval covers the choice of rows alone."
    )


def _against_lora(summary: Summary) -> Section:
    rows, notes = [], []
    if lora := summary.baseline:
        others = [method for method in summary.predicted if method is not lora]
        rows = [[each.name, *comparison_cells(summary, each, summary, lora, len(others))] for each in others]
        notes = [comparison_note(len(others))] if others else []
    elif summary.scored and all(method.runs[0]["method"] != BASELINE for method in summary.scored):
        notes.append("LoRA has no finished run here, so there is no comparison.")
    if deleted := [method.name for method in summary.scored if method not in summary.predicted]:
        notes.append(f"Not compared, since a run's predictions were deleted: {', '.join(deleted)}.")
    title = (
        f"{METRICS[summary.headline].title} against LoRA{lora.name.removeprefix(BASELINE) if lora else ''}"
    )
    return Section(title, ["Method", *COMPARISON_HEADER], "lrrrl", rows, notes)


def _renamed(summary: Summary) -> Section:
    rows, key = [], summary.headline
    for method in summary.scored:
        if runs := [run for run in method.finished if "renamed_metrics" in run]:
            before, after = ([run[part][key] for run in runs] for part in ("metrics", "renamed_metrics"))
            change = statistics.fmean(after) - statistics.fmean(before)
            rows.append([method.name, str(len(runs)), _mean(before), _mean(after), f"{change:+.2f}"])
    header = ["Method", "Seeds", "As written", "Renamed", "Change"]
    return Section(f"{METRICS[key].title} with local names replaced", header, "lrrrr", rows)


def beside_paper(summary: Summary) -> Section:
    figures = paper_figures(summary.results)
    published = [method for method in summary.methods if method.runs[0]["method"] in figures]
    rows = [
        [method.name, METRICS[key].title, score_cell(method, key), f"{figure:.2f}"]
        for method in published
        for key, figure in figures[method.runs[0]["method"]].items()
    ]
    notes = ["The backbone and the test split are the paper's. These things differ from it:"]
    notes += differences(summary.results, [run for method in published for run in method.finished])
    header = ["Method", "Metric", "Here", "Paper"]
    return Section("Beside the Pass-Tuning paper", header, "llrr", rows, notes if rows else [])


def _codebleu_parts(summary: Summary) -> Section:
    rows = [[m.name, *(score_cell(m, key) for key in PARTS)] for m in summary.scored if m.scores("codebleu")]
    notes = []
    if any(MISSING in row for row in rows):
        notes.append("No reference has any data flow, so CodeBLEU is the mean of the other three parts.")
    return Section("Parts of CodeBLEU", ["Method", *PARTS.values()], "lrrrr", rows, notes)


def _show(value: float | None, form: Callable[[Any], str]) -> str:
    return MISSING if value is None else form(value)


def _typical(method: MethodRuns, key: str, form: Callable[[Any], str]) -> str:
    values = method.measured(key)
    return form(statistics.fmean(values)) if values else MISSING


def _bytes(count: float) -> str:
    return decimal(round(count)) if count else MISSING


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _sizes(summary: Summary) -> Section:
    rows = []
    for method in summary.scored:
        trainable, total = (method.finished[0].get(f"{kind}_parameters") for kind in ("trainable", "total"))
        rows.append(
            [
                method.name,
                _show(trainable, "{:,}".format),
                f"{trainable / total:.2%}" if trainable is not None and total else MISSING,
                _typical(method, "adapter_bytes", _bytes),
                _show(max(method.measured("peak_memory_bytes"), default=None), _bytes),
            ]
        )
    header = ["Method", "Trainable", "Share", "Adapter size", "Peak memory"]
    notes = ["Peak memory is the most that a run used above the level at its start."] if rows else []
    return Section("Size", header, "lrrrr", rows, notes)


def _speed(summary: Summary) -> Section:
    def rate(value: float) -> str:
        return f"{value:,.2f}" if value else MISSING

    rows = [
        [
            method.name,
            _typical(method, "train_seconds", _duration),
            _typical(method, "train_examples_per_second", rate),
            _typical(method, "predict_examples_per_second", rate),
        ]
        for method in summary.scored
    ]
    return Section("Speed", ["Method", "Training time", "Train rows/s", "Predict rows/s"], "lrrr", rows)


def _counts(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{_COUNT_NAMES.get(name, name)} {_counts(count)}" for name, count in value.items())
    return f"{value:,}" if isinstance(value, int) else _plain(value)


def _data(summary: Summary) -> Section:
    data = summary.results["data"]
    rows = [[label, _counts(data[key])] for key, label in _DATA_COUNTS.items() if data.get(key) is not None]
    return Section("Data", ["What", "Count"], "ll", rows, data["notes"])


def _headline(run: dict[str, Any], summary: Summary) -> str:
    return f"{run['metrics'][summary.headline]:.2f}" if run["status"] == "finished" else "failed"


def _runs(summary: Summary) -> Section:
    rows = [
        [
            method.name,
            str(run["seed"]),
            _show(run.get("learning_rate"), "{:g}".format),
            _show(run.get("best_step"), "{:,}".format),
            _headline(run, summary),
            _show(run.get("peak_memory_bytes"), _bytes),
            _show(run.get("train_seconds"), _duration),
        ]
        for method in summary.methods
        for run in method.runs
    ]
    headline = METRICS[summary.headline].title
    header = ["Method", "Seed", "Learning rate", "Best step", headline, "Peak memory", "Training time"]
    return Section("Each run", header, "lrrrrrr", rows)


def _tuning(summary: Summary) -> Section:
    rows, notes, trials = [], [], summary.results["tuning"]
    for trial in trials:
        method, rate = trial["method"], trial["learning_rate"]
        rows.append([method, f"{rate:g}", _headline(trial, summary), "chosen" if trial["chosen"] else ""])
        rates = [each["learning_rate"] for each in trials if each["method"] == method]
        if trial["chosen"] and rate in (min(rates), max(rates)):
            notes.append(f"The search for {method} ended with its best rate at an end of the range.")
    header = ["Method", "Learning rate", f"{METRICS[summary.headline].title} on validation", "Choice"]
    return Section("Learning-rate search", header, "lrrl", rows, notes)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _flatten(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{path}.{key}" if path else key, item)
    else:
        yield path, _plain(value)


def _setup(summary: Summary) -> Section:
    results = summary.results
    setup = {key: results[key] for key in ("created", "settings", "hardware", "versions", "signatures")}
    rows = [list(pair) for pair in _flatten("", setup | {"data": {"hashes": results["data"]["hashes"]}})]
    return Section("Setup", ["Key in results.json", "Value"], "ll", rows)
