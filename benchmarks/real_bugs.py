"""Adapters of `varmisuse:locate` on real bugs, and on a project that is taken to have none.

python benchmarks/real_bugs.py ADAPTER... [--fixes TABLE] [--clean FOLDER]

TABLE is as for `--fixes`, and no adapter may have been trained on it. Every row counts, also one whose fix is
not among the choices. Its fixed function is a clean row. The rule is the answer that needs no model.
"""

import argparse
from pathlib import Path

from peft_struct import Prediction, load_predictor, predict
from peft_struct.data.choices import Choices
from peft_struct.metrics import score
from peft_struct.tasks import Example
from peft_struct.tasks.kinds.locating import MISUSED
from peft_struct.tasks.readers.fixes import read_fixes, twins_of
from peft_struct.training.adapter import Card

UNREADABLE = Example("", (0, "")), Example("", ())  # a bug that nothing can find


def top_choice(found: Prediction, code: str) -> tuple:
    if found.line is None or found.column is None:
        return ()
    start = sum(len(line) + 1 for line in code.split("\n")[: found.line - 1]) + found.column - 1
    return start, found.suggestion, found.prediction == MISUSED


def on_real_bugs(adapters: list[Path], table: Path) -> None:
    task = Card.read(adapters[0]).task
    language = str(task.source_language)
    rows = [row for fix in read_fixes(table) for row in twins_of(fix, language) or UNREADABLE]
    choices = [Choices(row.source, language) for row in rows]
    offered = sum(bool(row.target and each.find(row.target)) for row, each in zip(rows, choices, strict=True))
    print(f"{len(rows) // 2} real bugs, of which {offered} are among the choices")
    answers, codes = {"the rule": [each.by_rule() for each in choices]}, [row.source for row in rows]
    for adapter in adapters:
        answers[str(adapter)] = list(map(top_choice, load_predictor(adapter, force=True)(codes), codes))
    for name, values in answers.items():
        scores = score(task.metrics, values, [row.target for row in rows])
        print(f"  {name}: " + ", ".join(f"{key} {value:.1f}" for key, value in scores.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapters", nargs="+", type=Path)
    parser.add_argument("--fixes", type=Path)
    parser.add_argument("--clean", type=Path)
    options = parser.parse_args()
    if options.fixes:
        on_real_bugs(options.adapters, options.fixes)
    for adapter in options.adapters if options.clean else ():
        checked = [each for each in predict(adapter, options.clean, force=True, quiet=True) if each.found]
        alarms = sum(each.prediction == MISUSED for each in checked)
        print(f"{adapter}: reports {alarms} of {len(checked):,} functions ({alarms / len(checked):.2%})")


if __name__ == "__main__":
    main()
