"""Time each method on full-size models with random weights, on the GPU if there is one.

python benchmarks/method_speed.py [--shapes plbart-base] [--lengths 64] [--precisions bf16]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from peft import get_peft_model

from peft_struct import BitFitConfig, BottleneckConfig, DeepPrefixConfig, PassTuningConfig, lora_config
from peft_struct.methods.pass_tuning.message_passing import dgl_fault
from peft_struct.methods.pass_tuning.model import GraphPrefix

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TASK = "SEQ_2_SEQ_LM"
BEAMS, NEW_TOKENS = 5, 32
SHAPES = {
    "codet5-base": transformers.T5Config(
        vocab_size=32100, d_model=768, d_ff=3072, num_layers=12, num_heads=12, decoder_start_token_id=0
    ),
    "plbart-base": transformers.PLBartConfig(decoder_start_token_id=2, forced_eos_token_id=None),
}
METHODS: dict[str, Callable[[Any], Any]] = {
    "lora": lambda model: lora_config(model, TASK),
    "pass-tuning": lambda model: PassTuningConfig(task_type=TASK),
    "prefix": lambda model: DeepPrefixConfig(task_type=TASK),
    "adapter": lambda model: BottleneckConfig(task_type=TASK),
    "bitfit": lambda model: BitFitConfig(task_type=TASK),
}


def seconds(work: Callable[[], Any], repeats: int) -> float:
    """The median time of `work`, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def training(model: Any, ids: torch.Tensor, bf16: bool, repeats: int) -> tuple[float, str]:
    """Seconds for one optimiser step, and the GPU's peak memory. `ids` is (batch, length)."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5)

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    model.train()
    if DEVICE.type != "cuda":
        return seconds(step, repeats), "-"
    torch.cuda.reset_peak_memory_stats()
    return seconds(step, repeats), f"{torch.cuda.max_memory_allocated() / 2**30:.2f}"


def generation(model: Any, ids: torch.Tensor, bf16: bool, repeats: int) -> float:
    """Seconds to generate for `ids`, (batch, length)."""
    settings = {"num_beams": BEAMS, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
        return seconds(partial(model.eval().generate, input_ids=ids, **settings), repeats)


def compare(shape: str, base: Any, length: int, precision: str, options: argparse.Namespace) -> None:
    ids = torch.randint(3, 30000, (options.batch_size, length), device=DEVICE)
    bf16, generations = precision == "bf16", max(options.repeats // 3, 1)
    bare, steps = generation(base, ids, bf16, generations), {}
    for method in dict.fromkeys(["lora", *options.methods]):
        model = get_peft_model(base, METHODS[method](base))
        steps[method], memory = training(model, ids, bf16, options.repeats)
        print(
            f"| {shape} | {precision} | {length} | {method} | {model.get_nb_trainable_parameters()[0]:,} "
            f"| {1000 * steps[method]:.0f} | {steps[method] / steps['lora']:.2f} | {memory} "
            f"| {generation(model, ids, bf16, generations) / bare:.2f} |",
            flush=True,
        )
        model.unload()


def graph_backends() -> None:
    """Forward and backward through the graph network and its projections, at plbart-base's size."""
    for backend in ("torch", "dgl"):
        if backend == "dgl" and (fault := dgl_fault(DEVICE)):
            print(f"dgl: not timed ({fault})")
            continue
        config = PassTuningConfig(graph_backend=backend)
        encoder = GraphPrefix(config, sites=18, width=768, embedding_width=768).to(DEVICE)
        step = partial(lambda module: module().sum().backward(), encoder)
        print(f"{backend}: {1000 * seconds(step, 30):.1f} ms a prefix, forward and backward")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--lengths", nargs="+", type=int, default=[64, 256])
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "bf16"], default=["fp32", "bf16"])
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()

    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Shape | Precision | Length | Method | Trainable | Step, ms | Step / LoRA | GiB | Beams / bare |")
    print("|---" * 9 + "|")
    for shape in options.shapes:
        with DEVICE:
            base = transformers.AutoModelForSeq2SeqLM.from_config(SHAPES[shape])
        for precision in options.precisions:
            for length in options.lengths:
                compare(shape, base, length, precision, options)
    print()
    graph_backends()


if __name__ == "__main__":
    main()
