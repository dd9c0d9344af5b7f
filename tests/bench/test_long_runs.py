import errno
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from peft_struct.training import trainer
from tests.bench.folders import outcome, predictions, results, runs, snapshot, weights
from tests.options import override

pytestmark = pytest.mark.usefixtures("no_report")


class Killed(BaseException):
    pass


def test_kill_9_then_the_same_command_gives_the_uninterrupted_result(cli, short, tmp_path):
    command = (
        "bench",
        *short,
        "--methods",
        "lora,pass-tuning",
        "--max-steps",
        12,
        "--checkpoint-seconds",
        0,
        "--eval-every",
        2,
    )
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    cli(*command, "--out", whole)

    checkpoint = killed / "pass-tuning-seed0" / "unfinished" / "checkpoint.safetensors"
    process = subprocess.Popen([sys.executable, "-m", "peft_struct", *override(command), "--out", killed])
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    checkpoint.with_name("checkpoint.safetensors.partial").write_bytes(checkpoint.read_bytes()[:100])
    kept = runs(killed)["lora", 0]

    assert "resumes after step" in cli(*command, "--out", killed).stderr
    assert runs(killed)["lora", 0] == kept
    assert outcome(killed) == outcome(whole)
    assert snapshot(killed).keys() == snapshot(whole).keys()


@pytest.mark.parametrize(
    "options", [("--methods", "full"), ("--methods", "lora", "--tune", "--max-steps", 1)]
)
def test_dying_at_every_write_in_turn_changes_nothing(cli, short, tmp_path, monkeypatch, options):
    command = ("bench", *short, "--checkpoint-seconds", 0, "--accumulation", 2, *options)
    cli(*command, "--out", tmp_path / "whole")
    replace, seen = Path.replace, set()

    def die_after_a_new_write(self, target):
        # An attempt repeats writes that change nothing, and must get past those.
        written = target.read_bytes() if target.name == "results.json" and target.exists() else None
        replace(self, target)
        if target.name == "results.json":
            novel = target.read_bytes() != written
        else:
            novel = target.name == "checkpoint.safetensors" or (target, finished(target)) not in seen
        seen.add((target, finished(target)))
        if novel:
            raise Killed

    def finished(path):
        return path.name == "peft_struct.json" and '"training": null' not in path.read_text()

    monkeypatch.setattr(Path, "replace", die_after_a_new_write)
    for deaths in range(50):  # noqa: B007
        try:
            cli(*command, "--out", tmp_path / "killed")
            break
        except Killed:
            continue
    assert 10 <= deaths < 49
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")
    assert results(tmp_path / "killed")["tuning"] == results(tmp_path / "whole")["tuning"]
    assert snapshot(tmp_path / "killed").keys() == snapshot(tmp_path / "whole").keys()


def test_a_full_disk_stops_with_one_line_and_a_torn_checkpoint_is_trained_past(
    cli, short, tmp_path, monkeypatch
):
    command = ("bench", *short, "--methods", "none,lora", "--checkpoint-seconds", 0)
    whole, full = tmp_path / "whole", tmp_path / "full"
    cli(*command, "--out", whole)
    checkpoint = full / "lora-seed0" / "unfinished" / "checkpoint.safetensors"

    def sync(descriptor):
        if checkpoint.exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        message = cli(*command, "--out", full, status=1).stderr.splitlines()[-1]
    assert message == f"Error: cannot write {checkpoint}: No space left on device"
    assert list(runs(full)) == [("none", 0)]

    checkpoint.write_bytes(checkpoint.read_bytes()[:-7])
    assert "resumes after step" not in cli(*command, "--out", full).stderr
    assert outcome(full) == outcome(whole)


def assert_trained_alike(folder, reference, method):
    ours, theirs = runs(folder)[method, 0], runs(reference)[method, 0]
    torch.testing.assert_close(
        torch.tensor(ours["loss_curve"]), torch.tensor(theirs["loss_curve"]), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        weights(folder / ours["folder"]), weights(reference / theirs["folder"]), atol=2e-4, rtol=0
    )
    assert predictions(folder / ours["folder"]) == predictions(reference / theirs["folder"])


def test_accumulation_takes_the_gradient_of_the_whole_batch(cli, short, tiny, tmp_path, monkeypatch):
    norms = []

    finish = trainer.ResumableTrainer._finish_step
    monkeypatch.setattr(
        trainer.ResumableTrainer,
        "_finish_step",
        lambda self, loss, norm: norms.append(norm) or finish(self, loss, norm),
    )
    command = (
        "bench",
        *short,
        "--backbone",
        tiny("bart", init_std=0.3),
        "--methods",
        "lora",
        "--batch-size",
        5,
    )
    cli(*command, "--out", tmp_path / "one")
    cli(*command, "--accumulation", 3, "--out", tmp_path / "three")
    assert len(norms) == 6
    assert norms[3:] == pytest.approx(norms[:3], rel=1e-3)
    assert_trained_alike(tmp_path / "three", tmp_path / "one", "lora")


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("prefix", {"attention_prefix": 0.09, "classifier": 0.001}),
        ("pass-tuning-plus", {"lora_A": 0.09, ".projection": 0.09, ".readout.": 0.03, "classifier": 0.001}),
    ],
)
def test_a_task_head_and_its_graph_network_train_more_slowly(
    cli, short, tiny, tables, tmp_path, monkeypatch, method, expected
):
    rates, run = {}, trainer.ResumableTrainer.run

    def record_rates(self):
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        rates.update(
            {
                names[each]: group["initial_lr"]
                for group in self.optimizer.param_groups
                for each in group["params"]
            }
        )
        return run(self)

    monkeypatch.setattr(trainer.ResumableTrainer, "run", record_rates)
    options = ("--backbone", tiny("roberta"), "--data", tables["classification"], "--methods", method)
    cli("bench", *short, *options, "--learning-rate", 0.09, "--out", tmp_path)
    for part, rate in expected.items():
        assert {round(each, 6) for name, each in rates.items() if part in name} == {rate}


# The command line as it is, but that BitFit's forward pass fails on the second rank alone.
FAULTY_RANK = """
import os, peft
from peft_struct.cli import main

forward = peft.PeftModelForSeq2SeqLM.forward
def faulty(self, *args, **kwargs):
    if os.environ["RANK"] == "1" and "BITFIT" in self.active_peft_config.peft_type.value:
        raise MemoryError("on the second rank")
    return forward(self, *args, **kwargs)
peft.PeftModelForSeq2SeqLM.forward = faulty
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_two_ranks_match_one_and_survive_a_failure_on_one(cli, short, tiny, tmp_path, launcher):
    # Five rows do not divide among two ranks, and nor do seven test rows in batches of five.
    command = ("bench", *short, "--backbone", tiny("bart", init_std=0.3), "--batch-size", 5, "--beams", 6)
    one, two = tmp_path / "one", tmp_path / "two"
    cli(*command, "--methods", "lora+retrieval,pass-tuning", "--out", one)

    (tmp_path / "main.py").write_text(FAULTY_RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # accelerate starts several CPU processes itself only under its flag for several GPUs.
    launcher = {
        "torchrun": f"torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}",
        "accelerate": "accelerate.commands.launch --multi_gpu --num_processes=2 --mixed_precision=bf16 "
        f"--main_process_ip=127.0.0.1 --main_process_port={port}",
    }[launcher].split()
    arguments = (
        *launcher,
        tmp_path / "main.py",
        *command,
        "--methods",
        "bitfit,lora+retrieval,pass-tuning",
        "--out",
        two,
    )
    launched = subprocess.run(
        [sys.executable, "-m", *override(arguments)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert launched.returncode and "1 of 4 runs failed" in launched.stderr, launched.stderr
    assert launched.stdout.count("Wrote results.json") == 1
    assert results(two)["hardware"]["ranks"] == 2
    assert runs(two)["bitfit", 0]["error"] == "MemoryError: on the second rank"
    for method in ("lora", "pass-tuning"):
        assert_trained_alike(two, one, method)
        assert len(predictions(two / f"{method}-seed0")) == 7
    assert runs(two)["lora+retrieval", 0]["guidance"] == runs(one)["lora+retrieval", 0]["guidance"]
    assert predictions(two / "lora+retrieval-seed0") == predictions(one / "lora+retrieval-seed0")


def test_several_gpus_without_a_launcher_are_not_data_parallel(tmp_path):
    arguments = trainer.OneDevicePerProcess(
        output_dir=str(tmp_path), per_device_train_batch_size=1, use_cpu=True
    )
    arguments._n_gpu = 4
    assert super(type(arguments), arguments).n_gpu == 4
    assert (arguments.n_gpu, arguments.train_batch_size) == (1, 1)
