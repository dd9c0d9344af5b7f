"""Use an installed copy as a newcomer would. `.ci/matrix` runs this in an empty folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import torch
from peft import get_peft_model

from peft_struct import PassTuningConfig, initialize_prefix, load_backbone
from tests.tiny import save_tiny


def run(*command):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path("cache").resolve())}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


if __name__ == "__main__":
    for package in ("peft_struct", "caps_pretrain"):
        assert Path(str(files(package))).is_relative_to(sys.prefix)
        assert (files(package) / "py.typed").is_file()
    has_dgl = find_spec("dgl") is not None
    assert has_dgl == (sys.version_info[:2] == (3, 11))

    model, tokenizer = load_backbone(save_tiny("bart", "tiny"), "SEQ_2_SEQ_LM")
    config = PassTuningConfig(task_type="SEQ_2_SEQ_LM", graph_backend="dgl" if has_dgl else "auto")
    model = get_peft_model(model, config)
    initialize_prefix(model, tokenizer, ["int size() { return n; }"], language="java")
    assert torch.isfinite(model(**tokenizer("int n;", text_target="n", return_tensors="pt")).loss)

    Path("code").mkdir()
    for name in ("bisect.py", "heapq.py", "glob.py", "shlex.py"):
        shutil.copy(Path(sysconfig.get_path("stdlib"), name), "code")
    assert "<script" in run("peft-struct", "graph", "code/bisect.py", "--format", "html")
    short = ("--steps", "2", "--batch-size", "1", "--eval-rows", "0", "--max-chars", "200")
    run("caps-pretrain", "train", "code", "--backbone", "tiny", "--out", "caps", *short)
    methods = ("--methods", "lora,pass-tuning,pass-tuning-plus", "--max-steps", "2", "--limit", "4")
    assert "pass-tuning-plus" in run("peft-struct", "bench", "--backbone", "caps", "--data", "code", *methods)
    assert list(Path("runs").glob("*/report.html"))
    print(
        sys.version.split()[0],
        *(f"{name} {version(name)}" for name in ("torch", "transformers", "peft")),
        sep=", ",
    )
