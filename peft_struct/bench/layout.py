"""The run folder's version and names, for those who write it and those who read it."""

FORMAT_VERSION = 1
RESULTS = "results.json"
PREDICTIONS = "predictions.jsonl"


def run_folder(method: str, seed: int) -> str:
    return f"{method}-seed{seed}"


def tuning_folder(method: str) -> str:
    return f"{method}-tuning"
