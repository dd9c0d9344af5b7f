"""Write what this release stores, with its outputs, into a new folder beside this file.

    python -m tests.stored.make NAME

Run it when a format gets a new version. Never change or remake an earlier folder: it stands for users' files.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import datasets
import torch
from huggingface_hub import constants
from peft import get_peft_model

from caps_pretrain.corpus import build_corpus
from peft_struct import (
    BitFitConfig,
    BottleneckConfig,
    DeepPrefixConfig,
    GraphCollator,
    PassTuningConfig,
    RetrievalIndex,
    initialize_prefix,
    load_backbone,
    load_predictor,
    lora_config,
    train_adapter,
)
from peft_struct.bench.benchmark import run_benchmark
from peft_struct.bench.settings import Options
from tests.methods.models import disturb, reads_graphs
from tests.tiny import put_in_hub_cache, save_tiny

BACKBONE, TASK = "stored/tiny", "SEQ_2_SEQ_LM"
CODE = "int f{0}(int n) {{ int m = n + {0}; if (n > 0) {{ m = -m; }} return m; }}"
RUN = Options(
    backbone=BACKBONE, data="rows.csv", language="java", max_steps=60, learning_rate=0.01, precision="float32"
)
RUN_METHODS = ["none", "full", "lora", "adapter"]
LOCATING_METHODS = ["none", "lora"]


def logits(model, tokenizer):
    """A few of the model's outputs for one fixed row."""
    batch = GraphCollator(tokenizer, "java", cache=False)([{"source": CODE.format(1), "target": "int m;"}])
    if not reads_graphs(model):
        del batch["code_graph"]
    with torch.no_grad():
        return model.eval()(**batch).logits[0, -1, :8].tolist()


def configs(model):
    small = {"task_type": TASK, "gnn_width": 4, "gnn_heads": 2, "projection_rank": 4, "num_virtual_tokens": 4}
    return {
        "pass-tuning": PassTuningConfig(**small),
        "pass-tuning-ablated": PassTuningConfig(**small, gnn="gcn", graph="tokens"),
        "pass-tuning-plus": PassTuningConfig(**small, graph="input", lora_rank=1),
        "pass-tuning-features": PassTuningConfig(**small, graph="input", variable_features=True),
        "bitfit": BitFitConfig(task_type=TASK),
        "adapter": BottleneckConfig(task_type=TASK, bottleneck_size=2),
        "prefix": DeepPrefixConfig(task_type=TASK, num_virtual_tokens=4),
        "lora": lora_config(model, TASK, rank=1),
    }


def make_retrieval():
    """An adapter with retrieval, its index, and what they predict."""
    rows = [
        {"source": f"int get{n}() {{ return v{n}; }}", "target": f"int Get{n} => v{n};"} for n in range(40)
    ]
    Path("getters.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = replace(RUN, data="getters.jsonl", target_language="c_sharp", max_steps=2, beams=1)
    train_adapter(options, method="lora+retrieval", out="retrieving", quiet=True)
    Path("getters.jsonl").unlink()
    index = RetrievalIndex.load("retrieving-index.parquet")
    stored = {"rows": list(index), "predictions": retrieved()}
    Path("retrieving.json").write_text(json.dumps(stored) + "\n")


def retrieved():
    found = load_predictor("retrieving")(["int get7x() { return v7x; }", "void f();"])
    return [[each.prediction, each.used_as] for each in found]


def locating_options():
    Path("sources").mkdir()
    for number in range(10):
        Path(f"sources/A{number}.java").write_text(f"class A {{ {CODE.format(number)} }}")
    return replace(RUN, task="varmisuse:locate", data="sources", max_steps=5)


def make_locating():
    """Two adapters that locate, and what they find."""
    run_benchmark(locating_options(), methods=LOCATING_METHODS, out="locating", quiet=True)
    shutil.rmtree("sources")
    Path("locating.json").write_text(json.dumps(located()) + "\n")


def located():
    predictors = [load_predictor(f"locating/{name}-seed0", force=True) for name in LOCATING_METHODS]
    found = [predictor([CODE.format(1).replace("-m", "-n")])[0] for predictor in predictors]
    return [[each.column, each.suggestion, each.probability] for each in found]


def make():
    save_tiny("bart", "backbone", max_position_embeddings=64, init_std=0.2)
    put_in_hub_cache("backbone", BACKBONE, constants.HF_HUB_CACHE)
    expected = {}
    for name, config in configs(load_backbone(BACKBONE, TASK)[0]).items():
        model, tokenizer = load_backbone(BACKBONE, TASK)
        model = get_peft_model(model, config)
        if name == "pass-tuning":
            initialize_prefix(model, tokenizer, [CODE.format(2)], language="java")
        disturb(model).save_pretrained(f"adapters/{name}", save_embedding_layers=False)
        expected[name] = logits(model, tokenizer)

    rows = (f"{CODE.format(n) if n % 2 else f'void g{n}() {{ }}'},{n % 2}\n" for n in range(120))
    Path("rows.csv").write_text("source,label\n" + "".join(rows))
    run_benchmark(RUN, methods=RUN_METHODS, out="run", quiet=True)

    make_retrieval()
    make_locating()
    Path("code").mkdir()
    for number in range(3):
        Path(f"code/A{number}.java").write_text(f"class A {{ {CODE.format(number)} }}")
    build_corpus("code", "corpus", workers=1, quiet=True)
    shutil.rmtree("code")
    corpus = {split: list(rows) for split, rows in datasets.load_dataset("corpus").items()}
    Path("expected.json").write_text(json.dumps({"logits": expected, "corpus": corpus}, indent=1) + "\n")

    for derived in ("*/report*", "**/.lock", "**/README.md"):
        for path in list(Path().glob(derived)):
            path.unlink()
    for path in Path().glob("**/*.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    folder.mkdir()
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as constants.HF_HUB_CACHE:
        constants.HF_HUB_OFFLINE = True
        make()
