"""Time each method on full-size models with random weights, on the GPU if there is one.

python benchmarks/method_speed.py [--shapes plbart-base] [--lengths 64] [--precisions bfloat16]

The rows are functions of the standard library, cut to the length, and a step includes making its batch.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch
import transformers
from peft import get_peft_model

from peft_struct import PassTuningConfig
from peft_struct.backbones.codec import Codec
from peft_struct.data.functions import strip_documentation
from peft_struct.graph.table import table_of
from peft_struct.methods.pass_tuning.input_encoder import BatchGraph
from peft_struct.methods.pass_tuning.message_passing import dgl_fault
from peft_struct.methods.pass_tuning.model import graph_encoder
from peft_struct.tasks import get_task
from peft_struct.tasks.collation import Collator, encode_row
from peft_struct.tasks.readers.stdlib import stdlib_functions
from peft_struct.training.memory import PeakMemory
from peft_struct.training.methods import METHODS
from peft_struct.training.precision import autocast, move_to_device

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TASK = "SEQ_2_SEQ_LM"
BEAMS, NEW_TOKENS = 5, 32
SHAPES = {
    "codet5-base": transformers.T5Config(
        vocab_size=32100, d_model=768, d_ff=3072, num_layers=12, num_heads=12, decoder_start_token_id=0
    ),
    "plbart-base": transformers.PLBartConfig(decoder_start_token_id=2, forced_eos_token_id=None),
}


class Workload:
    """`count` rows of exactly `length` source and target tokens."""

    def __init__(self, tokenizer: Any, code: list[str], length: int, count: int) -> None:
        codec, task = (
            Codec(None, tokenizer, TASK),
            replace(get_task("refine:small"), source_length=length, target_length=length),
        )
        texts = list(islice((text for text in code if codec.encode_source(text, length).cut), count))
        self.plain = [encode_row(codec, task, [text], text) for text in texts]
        self.with_graphs = [
            encode_row(codec, task, [text], text, [table_of(text, "python", tokenizer)]) for text in texts
        ]
        self.collator = Collator(tokenizer.pad_token_id, length, length)

    def batch(self, graphs: bool) -> dict[str, torch.Tensor]:
        batch = self.collator.with_text(self.with_graphs if graphs else self.plain)
        return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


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


def training(model: Any, batch: Callable[[], Any], precision: str, repeats: int) -> tuple[float, int]:
    """Seconds for one optimiser step, and the bytes that it needs beside the weights."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5, fused=True)

    def step() -> None:
        with autocast(precision, DEVICE):
            loss = model(**batch(), use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    model.train()
    with PeakMemory(DEVICE) as memory:
        return seconds(step, repeats), memory.bytes


def generation(model: Any, batch: Callable[[], Any], precision: str, repeats: int) -> float:
    def generate() -> None:
        inputs = {name: tensor for name, tensor in batch().items() if name != "labels"}
        model.generate(**inputs, num_beams=BEAMS, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)

    model.eval()
    with autocast(precision, DEVICE):
        return seconds(generate, max(repeats // 3, 1))


def compare(label: str, base: Any, work: Workload, precision: str, options: argparse.Namespace) -> None:
    move_to_device(base.requires_grad_(False), precision, DEVICE)
    bare = generation(base, partial(work.batch, False), precision, options.repeats)
    costs = {}
    for name in dict.fromkeys(["lora", *options.methods]):
        method = METHODS[name]
        model = get_peft_model(base, method.config(base, TASK, 32))
        timed = (model, partial(work.batch, method.graphs is not None), precision, options.repeats)
        step, memory = costs[name] = training(*timed)
        beams, merged = generation(*timed) / bare, "-"
        if name == "pass-tuning-plus":
            model.merge_adapter()
            merged = f"{generation(*timed) / bare:.2f}"
        print(
            f"| {label} | {name} | {model.get_nb_trainable_parameters()[0]:,} | {1000 * step:.0f} "
            f"| {step / costs['lora'][0]:.2f} | {memory / costs['lora'][1]:.2f} | {beams:.2f} | {merged} |",
            flush=True,
        )
        model.unload()


def graph_backends(base: Any, work: Workload) -> None:
    """Forward and backward through each graph network alone."""
    graph = BatchGraph(work.batch(True)["code_graph"].cpu()).to(DEVICE)
    inputs = {"exemplar": (), "input": (graph, base.get_input_embeddings()(graph.ids).detach())}
    for backend in ("torch", "dgl"):
        if backend == "dgl" and (fault := dgl_fault(DEVICE)):
            print(f"dgl: not timed ({fault})")
            continue
        for kind, arguments in inputs.items():
            encoder = graph_encoder(PassTuningConfig(graph=kind, graph_backend=backend), base).to(DEVICE)
            step = partial(lambda module, given: module(*given).sum().backward(), encoder, arguments)
            print(f"{backend}, {kind} graph: {1000 * seconds(step, 15):.1f} ms")


def main() -> None:
    adapters = [name for name, method in METHODS.items() if method.config]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--methods", nargs="+", choices=adapters, default=["pass-tuning", "pass-tuning-plus"])
    parser.add_argument("--lengths", nargs="+", type=int, default=[64, 256])
    parser.add_argument(
        "--precisions", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"]
    )
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()

    code = [strip_documentation(text.lstrip(), "python") for _, text, *_ in islice(stdlib_functions(), 2000)]
    tokenizer = transformers.RobertaTokenizer().train_new_from_iterator([code], 8000, show_progress=False)
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    columns = "Trainable | Step, ms | Step / LoRA | Memory / LoRA | Beams / bare | Merged / bare"
    print(f"| Shape | Precision | Length | Method | {columns} |\n{'|---' * 10}|")
    for shape in options.shapes:
        for precision in options.precisions:
            with DEVICE:
                base = transformers.AutoModelForSeq2SeqLM.from_config(SHAPES[shape])
            for length in options.lengths:
                work = Workload(tokenizer, code, length, options.batch_size)
                compare(f"{shape} | {precision} | {length}", base, work, precision, options)
    print(f"\nThe graph network alone, forward and backward, at length {length}:")
    graph_backends(base, work)


if __name__ == "__main__":
    main()
