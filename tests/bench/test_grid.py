"""Several backbones and tasks in one command, and the papers' presets."""

import json
import re
import shutil
import subprocess

import pytest
import torch
import transformers
from peft import get_peft_model

from peft_struct.bench.presets import PRESETS
from peft_struct.metrics import paired_bootstrap
from peft_struct.training.methods import METHODS
from peft_struct.training.trainer import trainable_parameters
from tests.bench.folders import predictions, results
from tests.tasks.files import write

TASKS = ("--task", "translate:java-cs", "--task", "refine:small")


@pytest.fixture(scope="module")
def codexglue(tmp_path_factory):
    root = tmp_path_factory.mktemp("codexglue")
    functions = [f"int  f{n}(int a) {{\n  return a + {'a * ' * 300 * (n == 0)}{n};\n}}" for n in range(8)]
    lines = "".join(" ".join(code.split()) + "\n" for code in functions)
    write(
        root / "clone" / "data.jsonl",
        "\n".join(json.dumps({"idx": n, "func": code}) for n, code in enumerate(functions)),
    )
    for split in ("train", "valid", "test"):
        for name in ("java-cs.txt.java", "java-cs.txt.cs"):
            write(root / "translate" / f"{split}.{name}", lines)
        for name in ("buggy", "fixed"):
            write(root / "refine" / "small" / f"{split}.buggy-fixed.{name}", lines)
        write(root / "clone" / f"{split}.txt", "".join(f"{n}\t{n + 1}\t{n % 2}\n" for n in range(7)))
    return root


@pytest.fixture(scope="module")
def grid(cli, tiny, codexglue, tmp_path_factory):
    out, odd = (
        tmp_path_factory.mktemp("grid") / "out",
        shutil.copytree(tiny("t5"), tmp_path_factory.mktemp("x") / "t5_100%"),
    )
    command = (
        "bench",
        "--backbone",
        tiny("bart"),
        "--backbone",
        odd,
        *TASKS,
        "--data",
        codexglue,
        "--out",
        out,
    )
    command += ("--methods", "lora,bitfit", "--max-steps", 1, "--source-length", 16, "--target-length", 4)
    return out, command, cli(*command, keep=("--backbone", "--task"))


def test_a_grid_has_a_run_folder_for_each_cell_and_one_table(grid, codexglue):
    out, _, result = grid
    cells = [results(path.parent) for path in out.glob("*/results.json")]
    assert len({(cell["backbone"], cell["task"]["name"]) for cell in cells}) == 4
    table = [line for line in (out / "report.md").read_text().splitlines() if line.startswith("|")][:6]
    assert "translate:java-cs BLEU" in table[0] and "refine:small Exact match" in table[0]
    for cell in cells:
        for run in cell["runs"]:
            [row] = [
                line
                for line in table
                if f"| {run['method']} |" in line and ("t5" in line) == ("t5" in cell["backbone"])
            ]
            assert f"{run['metrics']['codebleu']:.2f}" in row
    for name in ("report.md", "report.html", "report.tex"):
        text = (out / name).read_text()
        assert "correction for 4 comparisons" in text
        assert codexglue.parent.name not in text
    assert r"t5\_100\% & bitfit &" in (out / "report.tex").read_text()
    assert "Scores on refine:small" in result.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs and adjustbox")
def test_the_latex_table_compiles(grid, tmp_path):
    body = (grid[0] / "report.tex").read_text()
    write(
        tmp_path / "a.tex",
        r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
        + f"\n{body}\\end{{document}}",
    )
    assert (
        subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True).returncode
        == 0
    )


def test_a_grid_resumes_and_takes_no_other_settings(grid, cli):
    _, command, _ = grid
    assert cli(*command, keep=("--backbone", "--task")).stderr.count("finished earlier") == 8
    assert (
        "max_steps was 1, now 2"
        in cli(*command, "--max-steps", 2, keep=("--backbone", "--task"), status=1).stderr
    )


def test_a_cell_that_cannot_run_is_named_and_the_others_go_on(cli, tiny, codexglue, tmp_path):
    given = (
        "--task",
        "clone",
        "--task",
        "defect",
        "--data",
        codexglue,
        "--max-steps",
        1,
        "--source-length",
        16,
    )
    result = cli(
        "bench",
        "--backbone",
        tiny("bart"),
        *given,
        "--methods",
        "none",
        "--out",
        tmp_path,
        keep=("--task",),
        status=1,
    )
    assert "1 of 2 cells could not run" in result.stderr
    assert re.search(r"Not run.*defect.*no train\.jsonl", (tmp_path / "report.md").read_text(), re.DOTALL)


def test_an_interval_widens_with_the_number_of_comparisons():
    references, ours, theirs = [1] * 200, [1] * 120 + [0] * 80, [0] * 20 + [1] * 85 + [0] * 80 + [1] * 15
    one, many = (
        paired_bootstrap("accuracy", [ours], [theirs], references, comparisons=count) for count in (1, 20)
    )
    assert many.low < 0 < one.low < one.high < many.high
    assert (many.high - many.low) / (one.high - one.low) == pytest.approx(3.02 / 1.96, rel=0.1)


def test_the_paper_preset_gives_each_function_of_a_pair_its_own_tokens_and_one_line(
    cli, tiny, codexglue, tmp_path, no_report
):
    given = (
        "--task",
        "clone",
        "--data",
        codexglue,
        "--preset",
        "paper",
        "--max-steps",
        1,
        "--methods",
        "none",
    )
    cli("bench", "--backbone", tiny("t5"), *given, "--batch-size", 2, "--out", tmp_path)
    task = results(tmp_path)["task"]
    assert (task["source_length"], task["side_length"]) == (1024, 512)
    assert predictions(tmp_path / "none-seed0")[1]["source"] == "int f1(int a) { return a + 1; }"


@pytest.mark.parametrize(
    ("preset", "task", "facts"),
    [
        ("paper", "defect", ["epochs 120", "collapses True"]),
        ("caps", "clone", ["epochs 1", "batch_size 16", "source_length 320", "full 0 5e-05"]),
        ("caps", "defect", ["epochs 10", "batch_size 16", "source_length 512", "full 0 5e-05"]),
        ("caps", "translate:cs-java", ["epochs 30", "batch_size 32", "target_length 128"]),
        ("caps", "summarize:java", ["epochs 15", "source_length 320"]),
    ],
)
def test_the_presets_follow_the_papers(cli, preset, task, facts):
    shown = cli("bench", "--backbone", "codet5", "--task", task, "--preset", preset, "--dry-run").stdout
    assert set(facts) <= {" ".join(line.split()) for line in shown.splitlines()}


@pytest.mark.parametrize(
    ("method", "millions"), [("adapter", 14.22), ("prefix", 0.633), ("pass-tuning", 3.068)]
)
def test_the_paper_preset_has_the_papers_sizes_on_codet5(method, millions):
    with torch.device("meta"):
        shape = transformers.T5Config(vocab_size=32100, d_model=768, d_ff=3072, num_layers=12, num_heads=12)
        model = transformers.T5ForConditionalGeneration(shape)
    config = METHODS[method].config(model, "SEQ_2_SEQ_LM", 32)
    vars(config).update(PRESETS["paper"].sizes[method], graph_backend="torch")
    size = sum(each.numel() for each in trainable_parameters(get_peft_model(model, config)).values())
    assert size / 1e6 == pytest.approx(millions, rel=0.05)
