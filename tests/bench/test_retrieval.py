"""`METHOD+retrieval`, `nearest` and `copy`, through the commands and from Python."""

import json
import shutil

import pytest
import torch
from peft import get_peft_model

from peft_struct import (
    Guidance,
    InputError,
    RetrievalIndex,
    edit_index,
    load_backbone,
    load_predictor,
    plus_config,
    with_retrieval,
)
from peft_struct.tasks import load_task
from peft_struct.training.methods import resolve_methods
from tests.bench.folders import snapshot
from tests.tasks.files import write, write_table


def getter(number):
    return {
        "source": f"int get{number}() {{ return v{number}; }}",
        "target": f"int Get{number} => v{number};",
    }


ODD = {"source": "void spin(long n) { while (n-- > 0) yield(); }", "target": "void Spin(){}"}


@pytest.fixture(scope="module")
def options(short, tmp_path_factory):
    """More training rows than three steps load. The last test row is also a training row."""
    data = tmp_path_factory.mktemp("getters")
    for split, rows in {
        "train": [*map(getter, range(1010)), ODD],
        "valid": map(getter, range(2000, 2004)),
        "test": [getter(3000), getter(3001), {"source": "char c;", "target": "char C;"}, ODD],
    }.items():
        write_table(data / f"{split}.jsonl", list(rows))
    return *short, "--data", data, "--target-language", "cs", "--beams", 1


@pytest.fixture(scope="module")
def trained(cli, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval") / "adapter"
    result = cli("train", *options, "--method", "LoRA + Retrieval", "--out", folder)
    assert "stands in for the model" in result.stderr
    assert "Validation: bleu 100.00, exact_match 100.00" in result.stdout
    assert "without retrieval: bleu" in result.stdout and "nearest row's answer: bleu 100" in result.stdout
    return folder


@pytest.fixture
def adapter(trained, tmp_path):
    return shutil.copytree(trained.parent, tmp_path / "moved") / "adapter"


def predicted(cli, adapter, source, *options):
    return json.loads(cli("predict", adapter, *options, stdin=json.dumps({"source": source})).stdout)


def test_the_index_has_the_whole_training_split_and_lies_beside_the_adapter(trained):
    index = RetrievalIndex.load(trained.with_name("adapter-index.parquet"))
    assert [row.source for row in index] == [row["source"] for row in (*map(getter, range(1010)), ODD)]
    assert not any(
        b"return v" in path.read_bytes() or b"train.jsonl" in path.read_bytes() for path in trained.iterdir()
    )


def test_a_prediction_names_its_row_and_a_far_one_changes_nothing(cli, adapter):
    near = predicted(cli, adapter, getter(5000)["source"])
    assert (near["prediction"], near["used_as"]) == (getter(5000)["target"], "answer")
    assert near["neighbour"].startswith("train.jsonl:")
    far, plain = (predicted(cli, adapter, "char c; int d;", *more) for more in ((), ["--no-retrieval"]))
    assert far["used_as"] == "draft" and far["prediction"] == plain["prediction"]
    assert "neighbour" not in plain


def test_a_missing_index_says_how_to_go_on(cli, adapter, tmp_path):
    moved = adapter.with_name("adapter-index.parquet").rename(tmp_path / "elsewhere")
    message = cli("predict", adapter, stdin="int a() {}", status=1).stderr
    assert "--index" in message and "--no-retrieval" in message
    assert predicted(cli, adapter, getter(7)["source"], "--index", moved)["neighbour"] == "train.jsonl:8"
    with pytest.raises(InputError, match="rows from python to text"):
        load_predictor(adapter, index=RetrievalIndex([("a", "b")], "python"))


def test_rows_are_added_and_removed_without_training(cli, options, adapter, tmp_path):
    before, index = snapshot(adapter), adapter.with_name("adapter-index.parquet")
    table = write(tmp_path / "More.csv", "\ufeffSource;Target\r\n\r\nchar c();char C()\r\n")
    assert "1,011 rows" in cli("index", adapter, "--add", table, "--remove", "train.jsonl:1").stdout
    assert (
        predicted(cli, adapter, "char c()").items()
        >= {"prediction": "char C()", "neighbour": "More.csv:3"}.items()
    )
    edited = index.read_bytes()
    cli("index", adapter, "--remove", "More.csv", "--add", tmp_path / "absent.csv", status=1)
    empty = write(tmp_path / "empty.csv", "source,target\n")
    assert "empty.csv: no rows" in cli("index", adapter, "--add", empty, status=1).stderr
    assert (
        "adapter's folder" in cli("index", adapter, "--add", table, "--index", adapter / "i", status=1).stderr
    )
    cli("train", *options, "--method", "lora+retrieval", "--out", adapter)
    assert (index.read_bytes(), snapshot(adapter)) == (edited, before)
    index.unlink()
    assert "has 1 rows" in cli("index", adapter, "--add", table).stdout
    assert (
        "other data"
        in cli("train", *options, "--method", "lora+retrieval", "--out", adapter, status=1).stderr
    )


def test_a_folders_function_never_draws_on_its_own_file(cli, short, tmp_path):
    for number in range(12):
        functions = (
            f'def f{number}_{at}(x):\n    """Add {at} to the value."""\n    return x + {at}\n'
            for at in range(2)
        )
        write(tmp_path / "code" / f"m{number}.py", "".join(functions))
    folder = tmp_path / "adapter"
    cli(
        "train",
        *short,
        "--data",
        tmp_path / "code",
        "--language",
        "python",
        "--method",
        "pass-tuning+retrieval",
        "--out",
        folder,
    )
    rows = [json.loads(line) for line in cli("predict", folder, tmp_path / "code").stdout.splitlines()]
    assert len(rows) == 24
    assert not any(f"/{row['neighbour'].partition(':')[0]}:" in row["name"] for row in rows)
    write(tmp_path / "new" / "n.py", 'def g(y):\n    """Halve the given value."""\n    return y / 2\n')
    cli("index", folder, "--add", tmp_path / "new")
    assert edit_index(folder, add=str(tmp_path / "new" / "n.py"), quiet=True) == edit_index(folder)
    rows = edit_index(folder)[1]
    assert edit_index(folder, remove="n.py", add=tmp_path / "new", quiet=True)[1] == rows
    [found] = load_predictor(folder)(['def g(y):\n    """Stale."""\n    return y / 2'])
    assert (found.prediction, found.neighbour) == ("Halve the given value.", "n.py:1")


def test_bench_shares_the_adapter_and_scores_the_rows_without_a_near_duplicate(cli, options, tmp_path):
    command = (
        "bench",
        *options,
        "--methods",
        "copy,nearest,lora+retrieval",
        "--rename-variables",
        "--out",
        tmp_path,
    )
    shown = cli(*command).stdout
    results = json.loads((tmp_path / "results.json").read_text())
    runs = {run["method"]: run for run in results["runs"]}
    assert list(runs) == ["copy", "nearest", "lora", "lora+retrieval"]
    # The row that training also has is not answered from its twin.
    assert [run["metrics"]["exact_match"] for run in runs.values()] == [0, 50, 0, 50]
    assert runs["nearest"]["renamed_metrics"]["exact_match"] == 50
    assert results["data"]["near_duplicates"] == [3]
    assert [round(run["novel_metrics"]["exact_match"]) for run in runs.values()] == [0, 67, 0, 67]
    for report in (shown, *((tmp_path / f"report.{ending}").read_text() for ending in ("md", "html", "tex"))):
        assert "1 of the 4 test rows are left out" in report
    weights = ((tmp_path / f"{name}-seed0/adapter_model.safetensors").read_bytes() for name in list(runs)[2:])
    assert len({*weights}) == 1
    scored = json.loads((tmp_path / runs["lora+retrieval"]["predictions"]).read_text().splitlines()[0])
    again = predicted(cli, tmp_path / "lora+retrieval-seed0", scored["source"])
    assert (again["prediction"], again["neighbour"]) == (scored["prediction"], scored["neighbour"])
    assert cli(*command).stderr.count("finished earlier") == 4


def test_a_rate_is_searched_once_for_a_method_and_its_retrieval(cli, short, tmp_path, no_report):
    cli("bench", *short, "--methods", "lora+retrieval", "--tune", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    [chosen] = (trial["learning_rate"] for trial in results["tuning"] if trial["chosen"])
    assert {trial["method"] for trial in results["tuning"]} == {"lora"}
    assert [run["learning_rate"] for run in results["runs"]] == [chosen, chosen]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "--method", "nearest"), "nothing to train"),
        (("bench", "--methods", "copy+retrieval"), "cannot take"),
        (("bench", "--methods", "lora+retrieval+retrieval"), "cannot take"),
        (("bench", "--methods", "nearest", "--data", "classification"), "write text or code"),
        (("train", "--method", "lora+retrieval", "--data", "classification"), "write text or code"),
    ],
)
def test_what_cannot_retrieve_is_refused(cli, short, tables, tmp_path, arguments, message):
    command, *rest = (tables.get(each, each) for each in arguments)
    assert message in cli(command, *short, *rest, "--out", tmp_path / "out", status=1).stderr


def test_rows_that_training_never_reaches_count_as_data_but_stop_nothing(cli, short, tmp_path):
    rows = [{"source": f"int f{number}() {{ }}", "target": f"Gives {number}."} for number in range(1010)]
    write_table(tmp_path / "data" / "valid.jsonl", [{"source": "int g() { }", "target": "Gives it."}])
    write_table(tmp_path / "data" / "test.jsonl", [{"source": "int h() { }", "target": "Gives that."}])
    table = tmp_path / "data" / "train.jsonl"
    write_table(table, rows)
    loaded = {row.source for row in load_task("summarize:java", table.parent, limit=1000).train}
    first, second, *_ = (row for row in rows if row["source"] not in loaded)
    first["source"] = "/* " * 40_000
    write_table(table, rows)
    options = *short, "--data", table.parent, "--task", "summarize:java", "--beams", 1
    commands = [
        ("train", *options, "--method", "none+retrieval", "--out", tmp_path / "adapter"),
        ("bench", *options, "--methods", "nearest", "--out", tmp_path / "run"),
    ]
    for command in commands:
        cli(*command)
    assert len(RetrievalIndex.load(tmp_path / "adapter-index.parquet")) == 1009
    second["target"] = "Corrected."
    write_table(table, rows)
    shutil.rmtree(tmp_path / "adapter")
    assert all("other data" in cli(*command, status=1).stderr for command in commands)
    assert not (tmp_path / "adapter").exists()


@pytest.mark.parametrize(
    ("kind", "options", "method"),
    [
        ("generation", (), "lora+retrieval"),
        ("generation", ("--preset", "paper"), "pass-tuning-plus"),
        ("pair", (), "pass-tuning-plus"),
    ],
)
def test_train_says_which_method_it_chose(cli, short, tables, tmp_path, kind, options, method):
    """The adapter lies among the data, and a second call finds it and its index unchanged."""
    data = shutil.copytree(tables[kind], tmp_path / "data")
    command = "train", *short, "--data", data, *options, "--out", data / "adapter"
    status = int(kind == "pair")  # three steps teach a head nothing
    assert cli(*command, status=status).stderr.count(f"Training {method}, ") == 1
    assert json.loads((data / "adapter" / "peft_struct.json").read_text())["method"] == method
    assert (data / "adapter-index.parquet").exists() == method.endswith("+retrieval")
    before = snapshot(data)
    assert "default for" not in cli(*command, "--method", method, status=status).stderr
    assert snapshot(data) == before


def test_a_users_config_takes_retrieval_too(tmp_path):
    path = write(tmp_path / "mine.json", '{"peft_type": "LORA", "r": 2}')
    [method] = resolve_methods([f"{path}+retrieval"])
    assert method.retrieves and method.without_retrieval().name == resolve_methods([path])[0].name


@pytest.mark.parametrize(
    ("family", "task"), [("t5", "SEQ_2_SEQ_LM"), ("plbart", "SEQ_2_SEQ_LM"), ("llama", "CAUSAL_LM")]
)
@pytest.mark.parametrize("beams", [1, 2])
def test_a_users_own_model_is_steered_row_by_row(tiny, family, task, beams):
    torch.manual_seed(0)
    model, tokenizer = load_backbone(tiny(family), task)
    model = get_peft_model(model, plus_config(model, task))
    index = RetrievalIndex([("int size() { return 1; }", "size item")], "java")
    inputs, sizes = ["int x", "int size() { return 2; }", "?"], {"target_length": 24, "beams": beams}
    plain, steered = (
        with_retrieval(model, tokenizer, index, guidance, **sizes)(inputs)
        for guidance in (Guidance(), Guidance(steer_from=0.5, bonus=1000))
    )
    assert [each.used_as for each in steered] == ["draft", "steering", None]
    assert steered[1].prediction == "size item" != plain[1].prediction
    assert (steered[0], steered[2]) == (plain[0], plain[2])
    fitted = with_retrieval(model, tokenizer, index, [(inputs[1], "size item")], **sizes)
    assert [each.prediction for each in fitted(inputs[:2])] == [plain[0].prediction, "size item"]
    assert model.training == model.base_model.training
