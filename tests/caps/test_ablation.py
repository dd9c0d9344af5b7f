import json
import re
import runpy

from click.testing import CliRunner

from caps_pretrain.corpus import build_corpus
from tests.caps.samples import SUMS
from tests.tiny import save_tiny


def test_the_study_tunes_every_checkpoint_with_bench(tmp_path, pytestconfig):
    code = SUMS["python"].replace("    return total", "    log(1, 2, 3, 4, 5)\n    log(6, 7, 8, 9)")
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(code.replace("add", name))
    corpus = build_corpus(tmp_path, tmp_path / "corpus", workers=1, quiet=True)
    rows = (json.dumps({"source": f"x = {number}", "target": "x"}) for number in range(10))
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    out = tmp_path / "study"
    bench = f"--data '{tmp_path / 'rows.jsonl'}' --methods lora --max-steps 1 --target-length 4"
    arguments = [
        corpus.folder,
        "--out",
        out,
        "--backbone",
        save_tiny("bart", tmp_path / "bart"),
        "--bench",
        bench,
    ]
    arguments += ["--steps", "1", "--batch-size", "1", "--eval-rows", "0", "--max-length", "150"]

    study = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/caps_ablation.py"))["main"]
    result = CliRunner().invoke(study, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    record = json.loads((out / "without-sememes/model/pretraining.json").read_text())
    assert record["settings"]["objectives"] == ["token-types", "dependencies"]
    results = json.loads((out / "without-sememes/bench-1/results.json").read_text())
    assert results["backbone"] == str(out / "without-sememes/model")
    assert (out / "ablation.md").read_text().count("| lora |") == 5


def test_the_data_flow_study_gives_each_start_as_many_tokens(tmp_path, pytestconfig):
    (tmp_path / "code").mkdir()
    for name in "pqrstu":
        (tmp_path / f"code/{name}.py").write_text(f"def {name}(a, b):\n    return a - b\n")
    corpus = build_corpus(tmp_path / "code", tmp_path / "corpus", workers=1, quiet=True)
    arguments = [
        corpus.folder,
        "--out",
        tmp_path / "study",
        "--backbone",
        save_tiny("bart", tmp_path / "bart"),
    ]
    arguments += ["--tokens", 200, "--batch-size", 1, "--eval-rows", 0, "--start", "none", "--start", "caps"]
    arguments += ["--start", "denoising", "--bench", f"--data '{tmp_path / 'code'}' --max-steps 1"]

    study = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/caps_data_flow.py"))["main"]
    result = CliRunner().invoke(study, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    steps = {}
    for start, tokens, count in re.findall(r"(\w+): (\d+) tokens in (\d+) steps", result.stdout):
        record = json.loads((tmp_path / "study" / start / "model/pretraining.json").read_text())
        steps[start] = len(record["log"]["loss"])
        assert steps[start] == int(count)
        assert 200 <= int(tokens) < 200 + int(tokens) / int(count)
    assert steps["caps"] < steps["denoising"]
    assert re.search(r"\| `caps` \| 0.001 \| 1 \| [\d.]+( \| [+-][\d.]+ \(\S+ to \S+\)){2} \|", result.stdout)
