import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from peft import get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from caps_pretrain import OBJECTIVES, annotate
from caps_pretrain.cli import main
from caps_pretrain.corpus import build_corpus, open_corpus
from caps_pretrain.training.evaluation import evaluate
from caps_pretrain.training.examples import Encoder, prompt
from caps_pretrain.training.run import pretrain
from caps_pretrain.training.settings import resolve_settings
from caps_pretrain.training.setup import Setup
from peft_struct import PassTuningConfig
from peft_struct.backbones.checkpoints import locate
from peft_struct.errors import InputError
from peft_struct.training import trainer
from peft_struct.training.ranks import Ranks
from tests.caps.samples import write_project
from tests.options import override
from tests.tiny import save_skeleton, save_tiny

QUICK = {"steps": 3, "batch_size": 3, "learning_rate": 1e-2, "precision": "float32", "quiet": True}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caps")
    return build_corpus(write_project(folder / "project"), folder / "corpus", workers=1, quiet=True).folder


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return save_tiny("bart", tmp_path_factory.mktemp("bart"))


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory, corpus, bart):
    out = tmp_path_factory.mktemp("plain")
    return out, pretrain(corpus, out, backbone=bart, **QUICK)


def set_up(backbone, corpus, **changes):
    settings = resolve_settings("standard", precision="float32", **changes)
    return Setup(locate(backbone), open_corpus(corpus), settings, Ranks())


def assert_same_run(one, other, tolerance):
    records = [json.loads((folder / "pretraining.json").read_text())["log"] for folder in (one, other)]
    assert records[0]["loss"] == pytest.approx(records[1]["loss"], rel=tolerance, abs=0)
    for ours, theirs in zip(records[0]["held_out"], records[1]["held_out"], strict=True):
        assert ours == theirs | {"loss": pytest.approx(theirs["loss"], rel=tolerance, abs=0)}
    assert records[0]["cut"] == records[1]["cut"]
    weights = [load_file(folder / "model.safetensors") for folder in (one, other)]
    torch.testing.assert_close(*weights, rtol=0, atol=10 * tolerance)


def test_one_command_from_a_source_folder_to_a_checkpoint_that_others_take(tmp_path, bart):
    out = tmp_path / "model"
    arguments = ["train", str(write_project(tmp_path / "secret")), "--out", str(out), "--backbone", str(bart)]
    options = "--steps 8 --batch-size 2 --learning-rate 0.01 --workers 1 --precision float32"
    result = CliRunner().invoke(main, override(arguments + options.split()))
    assert result.exit_code == 0, result.output

    scores = json.loads((out / "pretraining.json").read_text())["log"]["held_out"]
    before, after = (
        {(s["objective"], s["language"]): s["loss"] for s in scores if s["step"] == at} for at in (0, 8)
    )
    assert set(after) == {
        (objective, language) for objective in OBJECTIVES for language in ("python", "java")
    }
    assert all(after[key] < before[key] for key in after)
    assert "| 8 | sememes | java | 2 |" in (out / "README.md").read_text()
    assert str(tmp_path.parent) not in (out / "README.md").read_text()
    assert not any(b"secret" in path.read_bytes() for path in out.iterdir())

    model = get_peft_model(
        AutoModelForSeq2SeqLM.from_pretrained(out), PassTuningConfig(task_type="SEQ_2_SEQ_LM")
    )
    batch = AutoTokenizer.from_pretrained(out)("x = 1", text_target="y", return_tensors="pt")
    assert model(**batch).loss.isfinite()


def test_the_loss_is_the_sum_of_the_objectives_means_without_padding(plain_run, bart, corpus):
    setup = set_up(bart, corpus, batch_size=3, steps=3)
    batches, _ = setup.step_rows(0)
    expected = 0
    for rows in batches:
        ids = [[torch.tensor(part.tolist())[None] for part in (row.source, row.target)] for row in rows]
        total = sum(
            setup.model(input_ids=source, labels=target).loss.item() * target.numel()
            for source, target in ids
        )
        expected += total / sum(target.numel() for _, target in ids)
    assert len(batches) == 3 and any(
        (setup.collator.with_text(rows)["labels"] == -100).any() for rows in batches
    )
    assert plain_run[1]["log"]["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_an_interrupted_run_goes_on_to_the_same_weights(tmp_path, corpus, monkeypatch):
    options = QUICK | {
        "backbone": save_tiny("t5", tmp_path / "t5", dropout_rate=0.2),
        "steps": 8,
        "eval_every": 3,
    }
    options |= {"schedule": "sequential", "objectives": ["sememes", "denoising"], "checkpoint_seconds": 0}
    pretrain(corpus, tmp_path / "whole", **options)
    save, saved = trainer.save_checkpoint, []

    def fail_once(path, parameters, optimizer, history, best):
        saved.append(len(history.losses))
        if saved == [1, 2, 3, 4, 5, 6]:
            raise KeyboardInterrupt
        save(path, parameters, optimizer, history, best)

    monkeypatch.setattr(trainer, "save_checkpoint", fail_once)
    with pytest.raises(KeyboardInterrupt):
        pretrain(corpus, tmp_path / "resumed", **options)
    assert not (tmp_path / "resumed/config.json").exists()
    pretrain(corpus, tmp_path / "resumed", **options)
    assert saved[6:] == [6, 7]
    assert_same_run(tmp_path / "whole", tmp_path / "resumed", tolerance=0)


def test_a_finished_run_is_kept_and_never_mixed_with_another(plain_run, corpus, bart):
    out, record = plain_run
    assert pretrain(corpus, out, backbone=bart, **QUICK) == record
    with pytest.raises(InputError, match="seed was 0, now 1"):
        pretrain(corpus, out, backbone=bart, seed=1, **QUICK)
    with pytest.raises(InputError, match="not empty"):
        pretrain(corpus, bart, backbone=bart, **QUICK)


def test_accumulation_changes_nothing(tmp_path, plain_run, corpus, bart):
    pretrain(corpus, tmp_path, backbone=bart, accumulation=2, **QUICK)
    assert_same_run(plain_run[0], tmp_path, tolerance=1e-4)


def test_two_ranks_match_one(tmp_path, plain_run, corpus, bart):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "caps_pretrain"]
    options = "--steps 3 --batch-size 3 --learning-rate 0.01 --precision float32"
    command = [*launch, "train", corpus, "--out", tmp_path, "--backbone", bart, *options.split()]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"ACCELERATE_USE_CPU": "1"}
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads((tmp_path / "pretraining.json").read_text())["hardware"]["ranks"] == 2
    assert_same_run(plain_run[0], tmp_path, tolerance=1e-4)


def test_exact_match_is_that_of_greedy_generation(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(f"def f(): {name}")
    corpus = build_corpus(tmp_path, tmp_path / "corpus", abstract_names=True, workers=1, quiet=True)
    options = QUICK | {"steps": 60, "batch_size": 1, "learning_rate": 3e-2, "objectives": "sememes"}
    pretrain(
        corpus.folder,
        tmp_path / "out",
        backbone=save_tiny("bart", tmp_path / "bart", init_std=0.2),
        **options,
    )
    setup = set_up(tmp_path / "out", corpus.folder, objectives="sememes,token-types")
    [function], codec = corpus.rows("validation", "python"), setup.encoder.codecs["python"]
    generated = []
    for objective in ("sememes", "token-types"):
        source = torch.tensor([codec.encode_source(prompt(objective, function["code"]), 99).ids])
        text = codec.decode(setup.model.generate(source, max_new_tokens=60)[0])
        generated.append(100 * (text == function[objective.replace("-", "_")]))
    assert [score["exact_match"] for score in evaluate(setup, 0)] == generated == [100, 0]


def test_a_long_target_is_cut_together_with_its_input(corpus, bart):
    setup = set_up(bart, corpus, objectives="token-types")
    codec, function = setup.encoder.codecs["python"], setup.train["python"][0]
    one_too_few = len(codec.encode_target(function["token_types"], 512).ids) - 1
    encoder = Encoder(setup.encoder.codecs, one_too_few, abstract_names=False)
    row = encoder.encode(function, "token-types", np.random.default_rng(0))
    code = codec.decode(row.source).removeprefix("token-types: ")
    assert row.cut and "return" not in code
    assert codec.decode(row.target) == annotate(code, "python", "token-types")
    with pytest.raises(InputError, match="raise --max-length"):
        set_up(bart, corpus, max_length=20)


def test_dependency_lists_are_trained_from_a_corpus_that_has_no_such_column(corpus, bart):
    setup = set_up(bart, corpus, objectives="dependency-lists")
    codec, function = setup.encoder.codecs["java"], setup.train["java"][0]
    row = setup.encoder.encode(function, "dependency-lists", np.random.default_rng(0))
    assert codec.decode(row.source) == f"dependency-lists: {function['code']}"
    assert codec.decode(row.target) == annotate(function["code"], "java", "dependency-lists") != ""


def test_denoising_hides_spans_and_asks_for_the_code(corpus, bart):
    setup = set_up(bart, corpus, objectives="denoising")
    function = setup.train["java"][0]
    row = setup.encoder.encode(function, "denoising", np.random.default_rng(0))
    kept = [token for token in row.source if token != setup.tokenizer.mask_token_id]
    assert setup.encoder.codecs["java"].decode(row.target) == function["code"]
    assert 0.4 * len(row.target) < len(kept) < 0.8 * len(row.target) and len(kept) < len(row.source)


def test_plbart_gets_each_languages_own_token(tmp_path, corpus):
    setup = set_up(save_tiny("plbart", tmp_path), corpus)
    for language, functions in setup.train.items():
        row = setup.encoder.encode(functions[0], "sememes", np.random.default_rng(0))
        assert row.source[-1] == row.target[-1] == setup.tokenizer.convert_tokens_to_ids(f"__{language}__")


def test_a_tokenizer_that_cannot_write_the_targets_is_refused(tmp_path):
    (tmp_path / "a.py").write_text("def f(): return 'ü'")
    backbone = save_tiny("plbart", tmp_path / "plbart")
    with pytest.raises(InputError, match="cannot write 1 of 1 sampled token-types targets in python"):
        pretrain(
            tmp_path / "a.py", tmp_path / "out", backbone=backbone, corpus_options={"workers": 1}, **QUICK
        )
    assert not (tmp_path / "out/pretraining.json").exists()


def test_codet5_with_its_true_tokenizer(tmp_path, assets, corpus):
    backbone = save_skeleton(assets, "codet5-small", tmp_path / "codet5")
    options = QUICK | {"steps": 1, "batch_size": 1, "eval_rows": 0, "objectives": "dependencies,denoising"}
    assert pretrain(corpus, tmp_path / "out", backbone=backbone, **options)["finished"]
    assert AutoTokenizer.from_pretrained(tmp_path / "out").convert_tokens_to_ids("<extra_id_0>") == 32099
