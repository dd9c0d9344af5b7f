"""Every method under transformers' Trainer: learning, predicting, resuming and two ranks."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.methods.models import CLASSIFIERS, DEVICE, GENERATORS, OUR_METHODS, batch, fitted, over
from tests.methods.training import KEEP_BEST, trainer, weights

ROOT = Path(__file__).parents[2]


@over([*GENERATORS[::2], GENERATORS[3], *CLASSIFIERS[::2]])
def test_trainer_lowers_the_loss_and_leaves_the_backbone_alone(family, task, method, tmp_path):
    run = trainer(family, task, method, tmp_path, optim="adamw_torch", learning_rate=0.02, max_steps=10)
    frozen = {name: p.clone() for name, p in run.model.named_parameters() if not p.requires_grad}
    before = run.evaluate()["eval_loss"]
    run.train()
    assert run.evaluate()["eval_loss"] < before - 0.01
    assert_close({name: run.model.get_parameter(name) for name in frozen}, frozen, atol=0, rtol=0)


@over(GENERATORS[::2])
def test_seq2seq_trainer_predicts_what_generate_does(family, task, method, tmp_path):
    settings = {"predict_with_generate": True, "generation_num_beams": 2, "generation_max_length": 6}
    run = trainer(family, task, method, tmp_path, **settings)
    expected = run.model.generate(**fitted(run.model, batch(task, [7] * 8)), num_beams=2, max_length=6)
    predictions = run.predict(run.eval_dataset).predictions
    assert predictions[:, : expected.shape[1]].tolist() == expected.tolist()


@over(CLASSIFIERS[:1])
def test_the_best_checkpoint_is_loaded_at_the_end(family, task, method, tmp_path):
    # Calling the highest loss the best makes it an early checkpoint, not the weights already in memory.
    settings = {"metric_for_best_model": "loss", "greater_is_better": True}
    run = trainer(family, task, method, tmp_path, **KEEP_BEST, **settings)
    run.train()
    assert not run.state.best_model_checkpoint.endswith("-4")
    assert run.evaluate()["eval_loss"] == pytest.approx(run.state.best_metric)


def test_a_fresh_process_resumes_to_the_same_weights(tmp_path):
    expected = {}
    for method in OUR_METHODS:
        run = trainer("plbart", "SEQ_CLS", method, tmp_path / method, **KEEP_BEST)
        run.train()
        expected[method] = weights(run.model)
        for step in (3, 4):
            shutil.rmtree(tmp_path / method / f"checkpoint-{step}")
    subprocess.run([sys.executable, "-m", "tests.methods.training", "resume", tmp_path], check=True, cwd=ROOT)
    assert_close({method: load_file(tmp_path / f"{method}.safetensors") for method in OUR_METHODS}, expected)


@pytest.mark.skipif(DEVICE != "cpu", reason="the two ranks are CPU processes")
def test_two_ranks_with_checkpointing_match_one(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run(
        [sys.executable, *launch, "-m", "tests.methods.training", "ranks", tmp_path], check=True, cwd=ROOT
    )
    for method in OUR_METHODS:
        run = trainer("t5", "SEQ_2_SEQ_LM", method, tmp_path / "alone")
        start = weights(run.model)
        run.train()
        assert any((start[name] - value).abs().max() > 1e-3 for name, value in weights(run.model).items())
        assert_close(load_file(tmp_path / f"{method}.safetensors"), weights(run.model), atol=1e-5, rtol=1e-4)
