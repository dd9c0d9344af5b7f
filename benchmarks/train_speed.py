"""Examples a second of `peft-struct train`, against float32 padded as in the Pass-Tuning authors' code.

python benchmarks/train_speed.py BACKBONE DATA

DATA is CodeXGLUE's Java to C# folder. Both sides train the default method, on rows of every length.
"""

import statistics
import sys
import tempfile
import time

import torch
from peft import get_peft_model

from peft_struct import GraphCollator, load_backbone, plus_config
from peft_struct.bench.settings import Options
from peft_struct.bench.training import train_adapter
from peft_struct.tasks import load_task
from peft_struct.training.adapter import Card
from peft_struct.training.batch_order import GROUPED_BATCHES
from peft_struct.training.ranks import Ranks

TASK, BATCH_SIZE = "translate:java-cs", 8


def with_defaults(backbone: str, data: str) -> float:
    # Whole groups of batches, so that short and long ones count as in a full run.
    options = Options(backbone=backbone, task=TASK, data=data, max_steps=2 * GROUPED_BATCHES, eval_limit=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, _ = train_adapter(options, out=scratch, quiet=True)
        return Card.read(folder).training["train_examples_per_second"]


def padded(backbone: str, data: str) -> float:
    """Every such step costs the same, so the median of three will do."""
    device, rows = Ranks().device, load_task(TASK, data, limit=BATCH_SIZE).train
    model, tokenizer = load_backbone(backbone, "SEQ_2_SEQ_LM")
    model = get_peft_model(model, plus_config(model, "SEQ_2_SEQ_LM")).to(device).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    fixed = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    batch = tokenizer([row.source for row in rows], max_length=320, **fixed)
    batch["labels"] = tokenizer(text_target=[row.target for row in rows], max_length=256, **fixed).input_ids
    collate = GraphCollator(tokenizer, "java", source_length=320, cache=False)
    batch["code_graph"] = collate([row.source for row in rows])["code_graph"]
    batch, times = batch.to(device), []
    for _ in range(3):
        start = time.perf_counter()
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return BATCH_SIZE / statistics.median(times)


if __name__ == "__main__":
    ours, theirs = with_defaults(*sys.argv[1:]), padded(*sys.argv[1:])
    print(f"train: {ours:.2f} examples a second; padded float32: {theirs:.2f}; {ours / theirs:.1f} times")
