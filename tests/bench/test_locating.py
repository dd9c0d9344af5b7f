"""`varmisuse:locate`, from a folder of code to the lines and the SARIF that `predict` prints."""

import json
import random
from dataclasses import replace

import peft
import pytest
import torch

from peft_struct import InputError, Options, load_predictor, run_benchmark, train_adapter
from peft_struct.data.choices import MAX_CHARS, Choices
from peft_struct.graph import table
from peft_struct.tasks import get_task
from peft_struct.tasks.windows import choice_scores, collate, encode_function
from peft_struct.training.backbone import Backbone
from tests.bench.folders import results
from tests.tasks.files import write, write_table

LOCATE = "varmisuse:locate"
BUGGY = "int f(int a, int b) { return a + a; }"


@pytest.fixture(scope="module")
def options(tiny, tmp_path_factory):
    """Every clean function returns `a + b`, which a tiny model can learn."""
    folder, generator = tmp_path_factory.mktemp("code"), random.Random(0)
    for number in range(40):
        name = "".join(generator.choices("fghij", k=1 + number % 3))
        write(
            folder / f"A{number}.java",
            f"class A {{ int {name}(int a, int b) {{ return a + b + {number}; }} }}",
        )
    model = tiny("roberta", initializer_range=0.2)
    return Options(backbone=model, task=LOCATE, data=folder, max_steps=2, batch_size=4, precision="float32")


@pytest.fixture(scope="module")
def trained(options, tmp_path_factory):
    settings = replace(options, max_steps=150, learning_rate=0.01, batch_size=8)
    with pytest.MonkeyPatch.context() as patch:  # the rule is right on half of these bugs, or by luck on all
        patch.setattr(Choices, "by_rule", lambda _: ())
        return train_adapter(settings, out=tmp_path_factory.mktemp("run") / "adapter", quiet=True)


def test_it_learns_and_reports_nothing_on_its_clean_validation_rows(trained):
    folder, scores = trained
    assert (scores["joint"], scores["reported"], scores["false_alarms"]) == (100, 100, 0)
    calibration = json.loads((folder / "peft_struct.json").read_text())["training"]["calibration"]
    assert calibration["clean_functions"] == 4
    buggy, plain = load_predictor(folder)(["\n  // é\r\n  " + BUGGY, "int f() { return 1; }"])
    assert (buggy.prediction, buggy.found, buggy.suggestion) == ("misused", "a", "b")
    assert (buggy.path, buggy.line, buggy.column) == (None, 3, 3 + BUGGY.rindex("a"))
    assert calibration["threshold"] < buggy.probability < 1
    assert (plain.prediction, plain.found, plain.probability) == ("no bug", None, None)


def test_each_format_points_at_the_name_in_the_file(trained, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "\t\t/* é😀 */ return a + a; }"
    lines = ["\ufeffclass A {", "\tint g() { return 1; }", "\t/** é */ int f(int a, int b) {", line, "}"]
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/A#.java").write_bytes("\r\n".join(lines).encode())
    column = line.rindex("a") + 1
    for given in ("my code", "my code/A#.java"):
        text = cli("predict", trained[0], given, "--format", "text")
        assert text.stdout.startswith(
            f"my code/A#.java:4:{column}: 'a' may be meant to be 'b' (probability 0."
        )
        assert "Of 2 functions, 1 have a choice of variables, and 1 pass" in text.stderr
    record = json.loads(cli("predict", trained[0], "my code").stdout)
    assert record.items() >= {"line": 4, "column": column, "found": "a", "suggestion": "b"}.items()
    [result] = json.loads(cli("predict", trained[0], "my code", "--format", "sarif").stdout)["runs"][0][
        "results"
    ]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20code/A%23.java"},
        "region": {"startLine": 4, "startColumn": column, "endColumn": column + 1},
    }


def test_only_what_passes_the_threshold_is_shown_unless_all_is_asked_for(trained, cli, options, tmp_path):
    assert cli("predict", trained[0], options.data, "--format", "text").stdout.count("\n") < 20
    assert cli("predict", trained[0], options.data, "--format", "text", "--all").stdout.count("\n") == 40
    write_table(tmp_path / "rows.csv", [{"code": BUGGY}, {"code": BUGGY.replace("+ a", "+ a" * MAX_CHARS)}])
    shown = cli("predict", trained[0], tmp_path / "rows.csv", "--format", "sarif")
    [result] = json.loads(shown.stdout)["runs"][0]["results"]
    assert result["locations"][0]["logicalLocations"][0]["name"].endswith(
        f"rows.csv:2:1:{BUGGY.rindex('a') + 1}"
    )
    assert "1 of 2 functions are too long to be checked" in shown.stderr


def test_each_function_on_a_line_is_checked(trained, cli):
    line = f"  class A {{ {BUGGY} {BUGGY} }}"
    shown = cli("predict", trained[0], "--format", "text", "--all", stdin=f"\n{line}\n").stdout.splitlines()
    columns = [line.index("a; }") + 1, line.rindex("a; }") + 1]
    assert [each.split(": ")[0] for each in shown] == [f"stdin:2:{column}" for column in columns]


def test_a_card_without_its_calibration_is_damaged(trained, tmp_path):
    card = json.loads((trained[0] / "peft_struct.json").read_text())
    del card["training"]["calibration"]
    write(tmp_path / "peft_struct.json", json.dumps(card))
    with pytest.raises(InputError, match="is damaged"):
        load_predictor(tmp_path)


@pytest.mark.parametrize(
    ("family", "methods"),
    [
        ("roberta", ["none", "full", "lora", "prefix", "pass-tuning", "pass-tuning-plus-scrambled"]),
        ("roberta", [peft.PromptTuningConfig(num_virtual_tokens=2), peft.IA3Config()]),
        ("t5", ["full", "pass-tuning-plus"]),
        ("plbart", ["adapter", "pass-tuning-plus"]),
        ("llama", ["lora", "pass-tuning-plus"]),
    ],
)
def test_any_method_trains_its_head_and_predicts_the_same_once_loaded(
    options, tiny, tmp_path, no_report, family, methods
):
    settings = replace(options, backbone=tiny(family), source_length=16, num_virtual_tokens=2, eval_limit=4)
    _, runs = run_benchmark(settings, methods=methods, out=tmp_path, quiet=True)
    for run in runs:
        assert run["status"] == "finished", run["error"]
        rows = list(map(json.loads, (tmp_path / run["predictions"]).read_text().splitlines()))
        predictor = load_predictor(tmp_path / run["folder"], force=True)
        again = predictor([row["source"] for row in rows])
        assert [each.probability for each in again] == pytest.approx(
            [row["probability"] for row in rows], abs=1e-5
        )
        assert predictor._evaluator.model.pointer.pair.any()


def test_the_report_shows_the_rule_and_renamed_rows(options, tmp_path):
    run_benchmark(
        options, methods=["lora", "pass-tuning-plus"], rename=True, samples=True, out=tmp_path, quiet=True
    )
    report = (tmp_path / "report.md").read_text()
    assert all(
        part in report for part in ("False alarms", "a rule of unread variables", "at character", "no bug")
    )
    assert "joint" in results(tmp_path)["runs"][0]["renamed_metrics"]


@pytest.mark.parametrize("length", [5, 16, 37, 512])
def test_windows_hold_every_token_and_padding_changes_nothing(tiny, length):
    backbone = Backbone.load(tiny("roberta"), get_task(LOCATE), "FEATURE_EXTRACTION", 0)
    codes = "int f(int a, int b) { " + "g(a, b); " * 12 + "}", BUGGY, "int f() {}"
    rows = [encode_function(backbone.codec, length, Choices(code, "java"), None, True) for code in codes]
    windows = rows[0].windows
    assert max(len(each.source) for each in windows.rows) <= length
    assert [windows.rows[at].source[place] for at, place in windows.places.T] == rows[0].source.tolist()
    assert len(windows.uses) == 24
    whole = table.table_of(codes[0], "java", backbone.tokenizer)
    sizes = [len(each.graphs[0]) for each in windows.rows]
    assert sizes == [len(whole)] if length == 512 else max(sizes) < len(whole)

    def offered(some):
        batch = collate(backbone.collator, some)
        del batch["code_graph"]
        return [line[line.isfinite()] for line in choice_scores(backbone.model.eval(), batch)]

    torch.testing.assert_close(offered(rows), [offered([row])[0] for row in rows])


def test_other_commands_say_what_they_cannot_do(cli, options, short, tmp_path):
    file = write(tmp_path / "a.txt", "x")
    assert (
        "`bench` scores it"
        in cli("score", "--task", LOCATE, "--predictions", file, "--references", file, status=1).stderr
    )
    cli("train", *short, "--method", "lora", "--beams", 1, "--out", tmp_path / "out")
    assert "are for an adapter of" in cli("predict", tmp_path / "out", file, "--all", status=1).stderr
