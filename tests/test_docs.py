"""The programs in examples/ and the examples in the docs, run with tiny models under the real names."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from caps_pretrain import cli as caps_pretrain
from peft_struct import cli as peft_struct
from peft_struct.tasks.kinds.locating import Locating
from tests.options import override
from tests.tiny import put_in_hub_cache, save_tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = {
    "uclanlp/plbart-base": "plbart",
    "Salesforce/codet5-base": "t5",
    "Salesforce/codet5-small": "t5",
    "google-t5/t5-small": "t5",
    "facebook/bart-base": "bart",
    "microsoft/codebert-base": "roberta",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "chat",
    "sentence-transformers/all-MiniLM-L6-v2": "roberta",
}
PROGRAMS = {"peft-struct": peft_struct.main, "caps-pretrain": caps_pretrain.main}
# Added to a documented command, to keep it short.
SHORT_RUN = "--max-steps 1 --limit 4 --batch-size 2 --source-length 48 --target-length 4"
SHORTENED = {
    "peft-struct bench": SHORT_RUN,
    "peft-struct train": SHORT_RUN,
    "caps-pretrain build": "--workers 1",
    "caps-pretrain train": "--steps 3 --batch-size 1 --eval-rows 0 --workers 1",
}
FUNCTION = '''def total_{0}(items):
    """Add up the items of list number {0}."""
    size = {0}
    for item in items:
        size += item
    return size
'''
JAVA = "int size(int n) { return n + 1; }\n"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def commands(page):
    """Our own commands, each with its standard input. One with a placeholder is a synopsis."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        start = next((at for at, word in enumerate(words) if word in PROGRAMS), None)
        if start is not None and not any(word.isupper() and len(word) > 2 for word in words):
            end = next((at for at in range(start, len(words)) if words[at] in "|<>"), len(words))
            yield words[start:end], words[1] if words[0] == "echo" else JAVA


def needs_the_hub(words):
    return "--hub" in words or (words[1] == "bench" and "--task" in words and "--data" not in words)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    for number, (name, family) in enumerate(STAND_INS.items()):
        put_in_hub_cache(save_tiny(family, root / str(number)), name, root / "cache")
    return root / "cache"


@pytest.fixture
def project(hub, tmp_path, monkeypatch):
    """A working folder with the files that the docs speak of."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub))
    monkeypatch.setattr("sys.stdlib_module_names", {"heapq", "bisect", "shlex", "textwrap", "glob"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Locating, "failure", lambda *_: None)  # one step does not beat the rule
    modules = ["new_module.py", "src/new_module.py", *(f"part{number}.py" for number in range(8))]
    files = {f"my-repository/{name}": FUNCTION.format(number) for number, name in enumerate(modules)}
    files |= dict.fromkeys(["example.py", "longest.py"], FUNCTION.format(0))
    files |= dict.fromkeys(
        ["Example.java", "Main.java", "model.output", "model.gold", "test.java-cs.txt.cs"], JAVA
    )
    files |= dict.fromkeys(["main.go", "out.txt", "gold.txt"], "func f(n int) int { return n }\n")
    files |= {"predictions.txt": "1\t0\n", "test.jsonl": '{"idx": 1, "target": 0, "func": "int f();"}\n'}
    files["dora.json"] = '{"peft_type": "LORA", "use_dora": true, "r": 4}'
    files["reviews.csv"] = "patch,verdict\n" + "".join(f"int x = {n};,{n % 2}\n" for n in range(20))
    for language, code in (("python", FUNCTION.format(0)), ("java", JAVA)):
        files[f"codesearchnet/{language}/train.jsonl"] = json.dumps({"code": code, "language": language})
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for copy in ("src", "my-project", "project-a", "project-b"):
        shutil.copytree("my-repository", copy)


def make_history(folder):
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "init", "-q", folder], check=True)
    for number in range(6):
        Path(folder, "new_module.py").write_text(FUNCTION.format(number).replace(f"total_{number}", "total"))
        for command in (["add", "."], ["commit", "-qm", "Change"]):
            subprocess.run(git + command, check=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page, project):
    names = {}
    for block in blocks(page, "python"):
        exec(
            compile(block.replace("max_steps=200", "max_steps=1, target_length=4"), page.name, "exec"), names
        )
    assert len(names) > 1


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_run(page, project):
    """One that needs a public data set is only parsed."""
    if page.name == "patches.md":
        make_history("my-history")
    for words, text in commands(page):
        program = PROGRAMS[words[0]]
        arguments = ["my-repository" if word.startswith("$(") else word for word in words[1:]]
        if (
            needs_the_hub(words)
            or any(word.startswith("CodeXGLUE/") for word in words)
            or page.name == "benchmarks.md"
        ):
            assert program.get_command(None, words[1]).make_context(words[1], words[2:]).params
            continue
        if words[1] == "bench" and "--tune" in words:
            arguments.append("--dry-run")
        short = SHORTENED.get(" ".join(words[:2]), "").split()
        if "corpus" in words[2:3]:
            short = short[:-2]  # it is built already
        if page.name == "retrieval.md" and short:
            short += ["--limit", "100"]  # so that the file which it removes is in the index
        result = CliRunner().invoke(program, override(arguments + short), input=text, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)


@pytest.mark.parametrize(("number", "rows", "columns"), [(0, 12, 12), (1, 2, 8)])
def test_the_papers_tables_come_out_of_their_commands(project, assets, monkeypatch, number, rows, columns):
    monkeypatch.setattr("peft_struct.bench.benchmark.write_report", lambda folder, samples: None)
    save_tiny("t5", "litecoder", seed=1)
    words, _ = list(commands(ROOT / "docs" / "papers.md"))[number]
    options = [*SHORT_RUN.split(), "--beams", "2", "--data", str(assets / "data")]
    result = CliRunner().invoke(peft_struct.main, words[1:] + options, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    report = Path(words[words.index("--out") + 1], "report.md").read_text()
    table = [line.split(" | ") for line in report.split("\n\n")[2].splitlines()[2:]]
    assert [len(row) for row in table] == [4 + columns] * rows
    assert all(0 <= float(cell.strip(" |")) <= 100 for row in table for cell in row[4:])


def test_the_config_example_is_read(project):
    Path("run.toml").write_text(blocks(ROOT / "docs" / "commands.md", "toml")[0])
    shown = CliRunner().invoke(peft_struct.main, ["bench", "--config", "run.toml", "--dry-run"]).stdout
    assert len(re.findall(r"min_steps +500", shown)) == 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.fixture
def example(project, monkeypatch, capsys):
    """Run an example with the arguments in its docstring, and return what it printed."""

    def run(name):
        path = ROOT / "examples" / name
        monkeypatch.setattr("sys.argv", re.search(r"^python (.*)", path.read_text(), re.M)[1].split())
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_switching_from_lora(example):
    before, after = re.search(r"before: (\S+), after: (\S+)", example("switch_from_lora.py")).groups()
    assert float(after) < float(before)
    assert "PEFT_STRUCT_PASS_TUNING" in Path("adapter/adapter_config.json").read_text()


def test_tuning_on_a_repository(example):
    assert "Wanted: Add up the items" in example("own_repository.py")
    assert json.loads(Path("adapter/adapter_config.json").read_text())["graph"] == "input"


def test_caps_then_pass_tuning(example):
    assert "smoothed BLEU" in example("caps_then_pass_tuning.py")
    assert Path(json.loads(Path("out/adapter/peft_struct.json").read_text())["backbone"]).name == "caps"
