"""MRR on CoSQA of a sentence-transformers model: untuned, with LoRA and with `pass-tuning-plus`.

    python benchmarks/code_search.py COSQA SOURCES results.json

COSQA has cosqa-retrieval-dev-500.json and code_idx_map.txt. SOURCES is a folder of Python code, whose
summaries and functions are the training pairs. Each method's rate is chosen on pairs from held-out files,
and CoSQA's queries choose nothing. After an interruption the same command resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sklearn.feature_extraction.text import TfidfVectorizer

from peft_struct import lora_config, plus_config, speed_up, with_graphs
from peft_struct.bench.rate_search import best_rate, next_rate
from peft_struct.data.functions import find_functions, strip_documentation
from peft_struct.data.splitting import squeeze
from peft_struct.data.summaries import first_sentence
from peft_struct.storage import write_json
from peft_struct.tasks import Example, load_task
from peft_struct.training.precision import autocast, resolve_precision

CONFIGS = {"lora": lora_config, "pass-tuning-plus": plus_config}
Search = tuple[list[str], list[str], list[int]]  # queries, candidates, and each query's answer among them


def read_cosqa(folder: Path) -> Search:
    rows = json.loads((folder / "cosqa-retrieval-dev-500.json").read_bytes())
    numbers = json.loads((folder / "code_idx_map.txt").read_bytes())
    return (
        [row["doc"] for row in rows],
        sorted(numbers, key=numbers.get),
        [row["retrieval_idx"] for row in rows],
    )


def unseen(rows: Any, candidates: list[str]) -> list[Example]:
    """The pairs whose code and summary no candidate has."""
    codes = {squeeze(strip_documentation(code, "python")) for code in candidates}
    summaries = {
        first_sentence(each.documentation) for code in candidates for each in find_functions(code, "python")
    }
    return [row for row in rows if squeeze(row.source) not in codes and row.target not in summaries]


def reciprocal_ranks(scores: np.ndarray, answers: list[int]) -> list[float]:
    """`scores` is (queries, candidates). A tie counts against the answer."""
    return (100 / (scores >= scores[range(len(answers)), answers][:, None]).sum(1)).tolist()


def search(model: Any, task: Search, precision: str) -> list[float]:
    with autocast(precision, model.device):
        queries, candidates = model.encode_query(task[0]), model.encode_document(task[1])
    return reciprocal_ranks(model.similarity(queries, candidates).numpy(), task[2])


def by_words(task: Search) -> list[float]:
    words = TfidfVectorizer(token_pattern="[a-z]+", sublinear_tf=True).fit(task[1])
    return reciprocal_ranks((words.transform(task[0]) @ words.transform(task[1]).T).toarray(), task[2])


def loaded(options: Any) -> Any:
    model = SentenceTransformer(options.backbone)
    model.max_seq_length = options.length
    return model


def trained(options: Any, pairs: list[Example], method: str, rate: float, seed: int, precision: str) -> Any:
    torch.manual_seed(seed)
    model = loaded(options)
    model.add_adapter(CONFIGS[method](model.transformers_model, "FEATURE_EXTRACTION"))
    if method != "lora":
        with_graphs(model, "python")
    rows = Dataset.from_dict(
        {"summary": [row.target for row in pairs], "code": [row.source for row in pairs]}
    )
    with TemporaryDirectory() as scratch:
        arguments = SentenceTransformerTrainingArguments(
            scratch,
            max_steps=options.steps,
            per_device_train_batch_size=32,
            learning_rate=rate,
            warmup_steps=options.steps // 10,
            batch_sampler="no_duplicates",
            router_mapping={"summary": "query", "code": "document"},
            seed=seed,
            bf16=precision == "bfloat16",
            use_cpu=model.device.type == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        SentenceTransformerTrainer(
            speed_up(model), arguments, rows, loss=MultipleNegativesRankingLoss(model)
        ).train()
    return model


def interval(runs: list[list[float]], others: list[list[float]]) -> str:
    """The difference of two methods' means over seeds, with a bootstrap over queries."""
    gains = np.mean(runs, 0) - np.mean(others, 0)
    means = np.random.RandomState(0).choice(gains, (10_000, len(gains))).mean(1)
    return "{:+.1f} ({:.1f} to {:.1f})".format(gains.mean(), *np.percentile(means, [2.5, 97.5]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cosqa", "sources", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--backbone", default="sentence-transformers/all-MiniLM-L6-v2")
    for name, default in (("--steps", 150), ("--length", 128), ("--seeds", 3)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    test, data = read_cosqa(options.cosqa), load_task("summarize:python", options.sources)
    pairs, held = (
        unseen(data.train, test[1]),
        list({row.target: row for row in unseen(data.validation, test[1])}.values()),
    )
    validation = [row.target for row in held], [row.source for row in held], list(range(len(held)))
    print(
        f"{len(pairs):,} training pairs of {len(data.train):,}, and {len(held):,} for validation.", flush=True
    )
    untuned = loaded(options)
    precision = resolve_precision("auto", untuned.device, options.backbone)
    done = json.loads(options.results.read_bytes()) if options.results.exists() else {}

    def run(method: str, rate: float, seed: int) -> dict[str, list[float]]:
        if (key := f"{method} {rate} {seed}") not in done:
            model = trained(options, pairs, method, rate, seed, precision) if rate else untuned
            done[key] = {
                "validation": search(model, validation, precision),
                "test": search(model, test, precision),
            }
            write_json(options.results, done)
        print(f"{key}: validation {fmean(done[key]['validation']):.1f}", flush=True)
        return done[key]

    results = {
        "TF-IDF": [{"validation": by_words(validation), "test": by_words(test)}],
        "untuned": [run("untuned", 0, 0)],
    }
    for method in CONFIGS:
        scores: dict[float, Any] = {}
        while rate := next_rate(1e-3, scores):
            scores[rate] = fmean(run(method, rate, 0)["validation"])
        results[method] = [run(method, best_rate(scores), seed) for seed in range(options.seeds)]
    for split in ("validation", "test"):
        ranks = {name: [each[split] for each in runs] for name, runs in results.items()}
        for name, runs in ranks.items():
            means = list(map(fmean, runs))
            spread = f" ± {stdev(means):.1f}" if len(means) > 1 else ""
            against = (f"against {other} {interval(runs, ranks[other])}" for other in ("untuned", "lora"))
            print(f"{split}, {name}: {fmean(means):.1f}{spread}", *against, sep="; ")


if __name__ == "__main__":
    main()
