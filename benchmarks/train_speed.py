"""Training with `speed_up` against stock peft LoRA, both under Trainer, on the GPU if there is one.

python benchmarks/train_speed.py BACKBONE TASK DATA [--methods lora pass-tuning-plus] [--against METHOD]

All sides get the same batches: real rows, sorted by length within 50 batches as Trainer's own grouping does,
and taken evenly from the shortest to the longest. Each side has its own process, in bfloat16. They take turns
at each step, so that a change in the machine's speed meets them all. Stock peft has bfloat16 weights, with
which it is faster and smaller, and of two kinds of attention the best time and the lowest memory count.
Memory is the weights and the most that training added to them. The limit is the time of the frozen matrix
products on real tokens alone, at this machine's best rate for a large product.
"""

import argparse
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from peft import get_peft_model
from turns import Clock, in_turns, now

from peft_struct import load_backbone, speed_up
from peft_struct.backbones.codec import Codec
from peft_struct.backbones.layout import ModelLayout, linear_layers
from peft_struct.backbones.loading import read_config
from peft_struct.graph.table import table_of
from peft_struct.tasks import load_task
from peft_struct.tasks.collation import Collator, Row, encode_row
from peft_struct.training.memory import PeakMemory
from peft_struct.training.methods import METHODS
from peft_struct.training.precision import move_to_device
from peft_struct.training.trainer import OneDevicePerProcess

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GROUP = 50


class Side(NamedTuple):
    method: str
    fast: bool
    attention: str = "sdpa"
    weights: str = "rounded"  # as `train` has them: float32, but for the frozen linear layers and their ties


class Result(NamedTuple):
    seconds: float
    first_step: float
    bytes: int
    operations: float


def prepare(options: argparse.Namespace, side: Side) -> tuple[Any, Any, list[list[Row]], float]:
    """The model, the function that collates, the batches, and their frozen products' operations."""
    data = load_task(options.task, options.data, limit=GROUP * options.batch_size, eval_limit=1)
    task, kind, method = data.task, data.task.behaviour, METHODS[side.method]
    task_type = kind.task_type(read_config(options.backbone))
    torch.manual_seed(0)
    model, tokenizer = load_backbone(
        options.backbone,
        task_type,
        source_language=task.source_language,
        target_language=task.target_language,
        attn_implementation=side.attention,
        dtype=torch.bfloat16 if side.weights == "bfloat16" else torch.float32,
        **kind.head_options(task),
    )
    codec, rows = Codec(model.config, tokenizer, task_type), []
    for row in data.train:
        graphs = [table_of(text, task.source_language, tokenizer) for text in row.inputs if method.graphs]
        rows.append(encode_row(codec, task, row.inputs, row.target, graphs))
    rows.sort(key=lambda row: len(row.source) + row.num_target_tokens)
    starts = ((np.arange(options.steps) + 0.5) * GROUP / options.steps).astype(int) * options.batch_size
    batches = [
        rows[start : start + options.batch_size] for start in np.random.default_rng(0).permutation(starts)
    ]
    operations = frozen_operations(model, [row for batch in batches for row in batch])
    if method.config:
        model = get_peft_model(model, method.config(model, task_type, 32))
    if side.weights == "rounded":
        move_to_device(model, "bfloat16", DEVICE)
    if side.fast:
        speed_up(model)
    collator = Collator(
        tokenizer.pad_token_id, task.source_length, task.target_length, task_type == "CAUSAL_LM"
    )
    return model.to(DEVICE), lambda items: kind.collate(collator, items[0]), batches, operations


def frozen_operations(model: Any, rows: list[Row]) -> float:
    """Two for each weight and token forwards, and two backwards."""
    layout, head = ModelLayout(model), model.get_output_embeddings()
    sources, targets = sum(len(row.source) for row in rows), sum(row.num_target_tokens for row in rows)
    total = 0 if head is None else head.weight.numel() * targets
    for path in linear_layers(model):
        site, _, name = path.rpartition(".")
        if len(layout.stacks) == 1:
            tokens = sources + targets * (head is not None)
        else:
            reads_source = path.startswith(layout.stacks[0]) or (
                site in layout.source_sites and name[0] in "kv"
            )
            tokens = sources if reads_source or head is None else targets
        total += model.get_submodule(path).weight.numel() * tokens
    return 4 * total


def train(options: argparse.Namespace, side: Side, make_clock: Callable[[], Clock]) -> Result:
    model, collate, batches, operations = prepare(options, side)
    weights = sum(each.clone().nbytes for each in model.parameters())  # reading maps them in
    with TemporaryDirectory() as scratch, PeakMemory(DEVICE) as memory:
        arguments = OneDevicePerProcess(
            scratch,
            bf16=True,
            use_cpu=DEVICE.type == "cpu",
            per_device_train_batch_size=1,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            dataloader_pin_memory=DEVICE.type == "cuda",
            remove_unused_columns=False,
            save_strategy="no",
            disable_tqdm=True,
            report_to="none",
        )
        longest = max(batches, key=lambda rows: sum(len(row.source) for row in rows))  # first, and not timed
        trainer = transformers.Trainer(model, arguments, collate, [longest, *batches])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(clock := make_clock())
        trainer.train()
        return Result(sum(clock.seconds[1:]), clock.seconds[0], weights + memory.bytes, operations)


def best_rate(tokens: int) -> float:
    left, right = (torch.randn(size, 768, device=DEVICE).bfloat16() for size in (tokens, 3072))
    times = [(now(), left @ right.T)[0] for _ in range(12)]
    return 2 * tokens * 768 * 3072 / np.diff(times).min()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("backbone", "task", "data"):
        parser.add_argument(name)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["lora", "pass-tuning-plus"])
    parser.add_argument("--against", choices=METHODS, help="In place of stock peft: `train` less speed_up.")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    stock = (
        [Side(options.against, False)]
        if options.against
        else [Side("lora", False, each, "bfloat16") for each in ("sdpa", "eager")]
    )
    ours = [Side(method, True) for method in options.methods]
    sides = [*stock, *ours]
    results = dict(zip(sides, in_turns(partial(train, options), sides, options.steps + 1), strict=True))
    fastest, smallest = (min(getattr(results[side], name) for side in stock) for name in ("seconds", "bytes"))
    rate = max(map(best_rate, (512, 1024, 16384)))
    print(f"{options.backbone}, {options.task}, {DEVICE}; best rate {rate / 1e9:.0f} GFLOP/s")
    for side, result in results.items():
        name = f"{side.method}, {'speed_up' if side.fast else side.attention}, {side.weights} weights"
        print(
            f"{name:<45} {options.steps * options.batch_size / result.seconds:6.2f} rows/s, "
            f"{fastest / result.seconds:.2f} times; "
            f"{result.bytes / 1e9:.2f} GB, {result.bytes / smallest:.2f} times; "
            f"{result.operations / rate / result.seconds:.0%} of the limit; "
            f"first step {result.first_step:.1f} s"
        )


if __name__ == "__main__":
    main()
