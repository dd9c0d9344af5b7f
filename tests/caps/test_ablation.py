import json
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
