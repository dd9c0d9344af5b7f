import gc
import json
from functools import cache

import pytest
from click.testing import CliRunner

from peft_struct.cli import main
from tests.options import override

DROPOUT = {"dropout": 0.1, "attention_dropout": 0.1}
NAMES = [
    "size",
    "count",
    "total",
    "value",
    "item",
    "result",
    "first",
    "last",
    "width",
    "depth",
    "key",
    "mark",
]


def _write_splits(folder, rows):
    folder.mkdir()
    for split, part in (("train", rows[:12]), ("valid", rows[12:17]), ("test", rows[17:])):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    return folder


def _functions():
    """24 Java methods of several lengths, each with its name and a number."""
    for number in range(24):
        name = NAMES[number % len(NAMES)]
        yield f"int {name}() {{ return {number}{' + x' * (number % 5)}; }}", name, number


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    """A folder of 12, 5 and 7 rows for each kind of task."""
    root = tmp_path_factory.mktemp("tables")
    kinds = {
        "generation": lambda code, name, number: {"source": code, "target": name + " item" * (number % 3)},
        "classification": lambda code, name, number: {
            "source": code,
            "label": ["low", "mid", "top"][number % 3],
        },
        "pair": lambda code, name, number: {"source": code, "second": f"int {name};", "label": number % 2},
    }
    return {
        kind: _write_splits(root / kind, [row(*each) for each in _functions()]) for kind, row in kinds.items()
    }


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(family, **config_changes)` is the folder of a tiny backbone, saved once."""
    from tests.tiny import save_tiny

    return cache(lambda family, **changes: save_tiny(family, tmp_path_factory.mktemp(family), **changes))


@pytest.fixture(scope="session")
def cli():
    """`cli(*arguments, status=0)` runs a command in this process, and checks that it shows no traceback."""
    import peft_struct.bench.benchmark  # noqa: F401

    def run(*arguments, status=0, stdin=None, keep=()):
        # Each run collects garbage, and walking all of transformers would take most of its time.
        gc.freeze()
        try:
            result = CliRunner().invoke(main, override(arguments, keep), input=stdin, catch_exceptions=False)
        finally:
            gc.unfreeze()
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def short(tiny, tables):
    """The options of a three-step run with dropout. Later options replace earlier ones."""
    return (
        *(
            "--backbone",
            tiny("bart", init_std=0.3, **DROPOUT),
            "--data",
            tables["generation"],
            "--language",
            "java",
        ),
        *("--max-steps", 3, "--batch-size", 4, "--target-length", 8, "--num-virtual-tokens", 4),
        *("--precision", "float32"),
    )


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the plots takes longer than a tiny run."""
    monkeypatch.setattr("peft_struct.bench.benchmark.write_report", lambda folder, samples: None)
