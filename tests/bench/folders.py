"""Reading what the commands wrote."""

import json

from safetensors.torch import load_file


def results(folder):
    return json.loads((folder / "results.json").read_text())


def runs(folder):
    return {(run["method"], run["seed"]): run for run in results(folder)["runs"]}


def predictions(run_folder):
    path = run_folder.parent / "predictions" / f"{run_folder.name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()]


def weights(run_folder):
    return {
        name: tensor for path in run_folder.glob("*.safetensors") for name, tensor in load_file(path).items()
    }


def snapshot(folder):
    """Every file's bytes, but for the lock's."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def outcome(folder):
    """All of a benchmark that must not depend on how it was reached: no times and no memory."""
    return {
        key: (
            [run[name] for name in ("status", "metrics", "loss_curve", "learning_rate")],
            predictions(folder / run["folder"]),
            {name: tensor.tolist() for name, tensor in weights(folder / run["folder"]).items()},
        )
        for key, run in runs(folder).items()
    }
