"""The named tasks. Lengths are those of the Pass-Tuning authors' code."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from peft_struct.analysis import LANGUAGES, resolve_language
from peft_struct.errors import InputError
from peft_struct.tasks.kinds import KINDS
from peft_struct.tasks.kinds.classification import Classification
from peft_struct.tasks.kinds.generation import CODE_METRICS, summarization
from peft_struct.tasks.records import Task

DEFAULT_TASK = "summarize:stdlib"
MISUSE_TASK = "varmisuse"
LOCATE_TASK = "varmisuse:locate"
MISUSE_TASKS = (MISUSE_TASK, LOCATE_TASK)
EDITS_TASK = "edits"
LABEL_METRICS = Classification.metrics
# Exact match leads: copying the function out unchanged scores a higher BLEU than most models.
_EDIT_METRICS = ("exact_match", "bleu", "codebleu")


@dataclass(frozen=True)
class Benchmark:
    """Where a CodeXGLUE task's rows are, on the Hub and on disk.

    `columns` names the source, the target and, for a pair, the second source. `folder` is the task's
    own, relative to a folder of all tasks. `file` is a file's name, in which `{split}` and `{column}`
    are filled in. `test_rows` is the size of the official test split.
    """

    hub_id: str
    hub_config: str
    columns: tuple[str, ...]
    folder: str
    layout: Literal["parallel", "records", "pairs"]
    file: str
    test_rows: int


def _summarize(language: str, test_rows: int) -> tuple[Task, Benchmark]:
    return summarization(language), Benchmark(
        "google/code_x_glue_ct_code_to_text",
        language,
        ("code", "docstring_tokens"),
        f"summarize/{language}",
        "records",
        "{split}.jsonl",
        test_rows,
    )


def _translate(source: str, target: str) -> tuple[Task, Benchmark]:
    languages = resolve_language(source), resolve_language(target)
    return Task(f"translate:{source}-{target}", "generation", *languages, CODE_METRICS, 320, 256), Benchmark(
        "google/code_x_glue_cc_code_to_code_trans",
        "default",
        (source, target),
        "translate",
        "parallel",
        "{split}.java-cs.txt.{column}",
        1000,
    )


def _refine(size: str, source_length: int, target_length: int, test_rows: int) -> tuple[Task, Benchmark]:
    task = Task(f"refine:{size}", "generation", "java", "java", _EDIT_METRICS, source_length, target_length)
    return task, Benchmark(
        "google/code_x_glue_cc_code_refinement",
        size,
        ("buggy", "fixed"),
        f"refine/{size}",
        "parallel",
        "{split}.buggy-fixed.{column}",
        test_rows,
    )


def _records(
    task: Task, hub_id: str, columns: tuple[str, ...], file: str, rows: int
) -> tuple[Task, Benchmark]:
    layout: Literal["records", "pairs"] = "pairs" if task.paired else "records"
    return task, Benchmark(f"google/code_x_glue_{hub_id}", "default", columns, task.name, layout, file, rows)


_CONCODE = Task("concode", "generation", None, "java", CODE_METRICS, 320, 150)
_DEFECT = Task("defect", "classification", "c", None, LABEL_METRICS, 512, 0, ("secure", "vulnerable"))
_PAIR_METRICS = ("f1", "precision", "recall", "accuracy")
_CLONE = Task("clone", "pair", "java", None, _PAIR_METRICS, 512, 0, ("not clone", "clone"), paired=True)
_CODEXGLUE = (
    _summarize("go", 8122),
    _summarize("java", 10_955),
    _summarize("javascript", 3291),
    _summarize("php", 14_014),
    _summarize("python", 14_918),
    _summarize("ruby", 1261),
    _translate("java", "cs"),
    _translate("cs", "java"),
    _refine("small", 130, 120, 5835),
    _refine("medium", 240, 240, 6545),
    _records(_CONCODE, "tc_text_to_code", ("nl", "code"), "{split}.json", 2000),
    _records(_DEFECT, "cc_defect_detection", ("func", "target"), "{split}.jsonl", 2732),
    _records(
        _CLONE, "cc_clone_detection_big_clone_bench", ("func1", "label", "func2"), "{split}.txt", 415_416
    ),
)

BENCHMARKS = {task.name: benchmark for task, benchmark in _CODEXGLUE}
TASKS = {
    DEFAULT_TASK: replace(summarization("python"), name=DEFAULT_TASK),
    # CodeXGLUE has no C or C# summaries, but a user's sources may.
    **{task.name: task for task in map(summarization, LANGUAGES)},
    **{task.name: task for task, _ in _CODEXGLUE},
    # The language of these three is that of the folder that they are made from.
    EDITS_TASK: Task(EDITS_TASK, "generation", "python", "python", _EDIT_METRICS, 512, 512),
    MISUSE_TASK: Task(
        MISUSE_TASK,
        "classification",
        "python",
        None,
        LABEL_METRICS,
        512,
        0,
        ("correct", "misused"),
        twins=True,
    ),
    LOCATE_TASK: Task(LOCATE_TASK, "locating", "python", None, KINDS["locating"].metrics, 512, 0, twins=True),
}


def named_task(name: str | None) -> Task | None:
    """None where the task is to be read off the user's data: for no name, `summarize`, or that of a kind."""
    return None if (name or "").strip().lower() in ("", "summarize", *KINDS) else get_task(str(name))


def get_task(name: str) -> Task:
    """The task of that name, in any letter case and with any spelling of its languages."""
    family, _, variant = name.strip().lower().partition(":")
    if family == "summarize" and variant not in ("", "stdlib"):
        variant = resolve_language(variant)
    elif family == "translate" and "-" in variant:
        variant = "-".join(resolve_language(side).replace("c_sharp", "cs") for side in variant.split("-", 1))
    key = f"{family}:{variant}" if variant else family
    if key in TASKS:
        return TASKS[key]
    choices = [known for known in TASKS if known.startswith(f"{family}:")] or get_close_matches(key, TASKS)
    raise InputError(f"unknown task {name!r}; choose from {', '.join(choices or TASKS)}")
