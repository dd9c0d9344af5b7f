"""Greedy decoding with `generate`, `draft_decoding`, `predict`'s form of it, and CTranslate2.

python benchmarks/decode_speed.py ADAPTER DATA [--batch-sizes 32 1] [--rows 192 24] [--precision bfloat16]

ADAPTER is a LoRA adapter from `peft-struct train`, and DATA its task's folder. Every side gets the merged
model and the same test rows, of all lengths, sorted into batches as `predict` does. They take turns at each
batch, so that a change in the machine's speed meets them all. CTranslate2 is left out unless it is installed.
An adapter with retrieval adds two sides, whose time includes the search: the neighbour's answer as a draft
alone, and used as training fitted it.
"""

import argparse
import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from peft_struct import Guidance, RetrievalIndex, draft_decoding, load_predictor
from peft_struct.methods.upstream import has_int8_products
from peft_struct.progress import Monitor
from peft_struct.tasks import Example, Task, load_task
from peft_struct.tasks.collation import Row, encode_row
from peft_struct.training.adapter import Card, load_trained
from peft_struct.training.backbone import Backbone
from peft_struct.training.batch_order import prediction_batches
from peft_struct.training.evaluation import Evaluator, score_values
from peft_struct.training.precision import prepare_to_predict

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Decoder = Callable[[list[Row], list[Example]], list[str]]


def with_generate(
    model: Any, backbone: Backbone, autocast: Any, custom: Any, rows: list[Row], _: object
) -> list[str]:
    batch = {name: each.to(DEVICE) for name, each in backbone.collator.inputs(rows).items()}
    with torch.autocast(DEVICE.type, autocast, enabled=autocast not in (None, torch.float32)):
        ids = model.generate(**batch, max_new_tokens=backbone.task.target_length, custom_generate=custom)
    start = 1 if model.config.is_encoder_decoder else batch["input_ids"].shape[1]
    return [backbone.codec.decode(row) for row in ids[:, start:].tolist()]


def with_index(
    evaluator: Evaluator, index: RetrievalIndex, rows: list[Row], examples: list[Example]
) -> list[str]:
    found = (index.nearest(each.source, each.origin, avoid=each.source) for each in examples)
    rows = [replace(row, neighbour=each) for row, each in zip(rows, found, strict=True)]
    return [
        each.value for each in replace(evaluator, batch_size=len(rows)).outputs(rows, Monitor(quiet=True))
    ]


def ctranslate2_int8(model: Any, backbone: Backbone, scratch: str) -> Decoder:
    import ctranslate2

    tokenizer = backbone.tokenizer
    model.config.normalize_before = getattr(model.config, "normalize_before", False)  # its converter asks
    model.save_pretrained(f"{scratch}/merged")
    tokenizer.save_pretrained(f"{scratch}/merged")
    converted = ctranslate2.converters.TransformersConverter(f"{scratch}/merged").convert(f"{scratch}/ct2")
    translator = ctranslate2.Translator(
        converted, DEVICE.type, compute_type="int8", intra_threads=torch.get_num_threads()
    )

    def decode(rows: list[Row], _: object) -> list[str]:
        sources = [tokenizer.convert_ids_to_tokens(row.source.tolist()) for row in rows]
        found = translator.translate_batch(
            sources, beam_size=1, max_decoding_length=backbone.task.target_length
        )
        return [backbone.codec.decode(tokenizer.convert_tokens_to_ids(each.hypotheses[0])) for each in found]

    return decode


def compare(
    decoders: dict[str, Decoder], rows: list[Row], examples: Sequence[Example], task: Task, size: int
) -> None:
    seconds, outputs = dict.fromkeys(decoders, 0.0), {name: [] for name in decoders}
    batches = prediction_batches([len(row.source) for row in rows], size)
    for numbers in batches:
        for name, decode in decoders.items():
            start = time.perf_counter()
            outputs[name] += decode([rows[at] for at in numbers], [examples[at] for at in numbers])
            seconds[name] += time.perf_counter() - start
    examples = [examples[at] for numbers in batches for at in numbers]  # in the outputs' order
    copies = sum(text.strip() == row.source for text, row in zip(outputs["generate"], examples, strict=True))
    print(f"Batch {size}, {len(rows)} rows, of which {copies} come out unchanged")
    for name in decoders:
        same = sum(
            ours.strip() == theirs.strip()
            for ours, theirs in zip(outputs[name], outputs["generate"], strict=True)
        )
        [score] = score_values(
            task, [text.strip() for text in outputs[name]], examples, task.metrics[:1]
        ).values()
        ratios = "".join(
            f", {seconds[rival] / seconds[name]:.2f} times {rival}"
            for rival in ("generate", "CTranslate2")
            if rival in seconds
        )
        print(
            f"  {name:<19} {1000 * seconds[name] / len(rows):5.0f} ms a row{ratios}; {same} as generate's;",
            f"{task.metrics[0]} {score:.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("data")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 1])
    parser.add_argument("--rows", nargs="+", type=int, default=[192, 24], help="For each batch size.")
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--edited", action="store_true", help="Only rows that do not come out unchanged.")
    options = parser.parse_args()
    card, dtype = Card.read(options.adapter), getattr(torch, options.precision)
    model, backbone = load_trained(options.adapter, card)
    merged = copy.deepcopy(model).merge_and_unload().eval()
    small = copy.deepcopy(model) if DEVICE.type == "cpu" and has_int8_products() else None
    start = time.perf_counter()
    prepare_to_predict(model, options.precision, DEVICE)
    print(f"{card.task.name}, {card.backbone}, {options.precision}, {DEVICE}")
    print(f"predict prepares its model in {time.perf_counter() - start:.1f} s")
    with TemporaryDirectory() as scratch:
        peers = (
            {"CTranslate2": ctranslate2_int8(merged, backbone, scratch)} if find_spec("ctranslate2") else {}
        )
    merged.to(DEVICE, dtype)
    decoders = {
        "generate": partial(with_generate, merged, backbone, None, None),
        **peers,
        "draft_decoding": partial(with_generate, copy.deepcopy(merged), backbone, None, draft_decoding),
        "predict": partial(with_generate, model, backbone, dtype, draft_decoding),
    }
    if small is not None:
        prepare_to_predict(small, options.precision, DEVICE, int8=True)
        decoders["predict --int8"] = partial(with_generate, small, backbone, dtype, draft_decoding)
    if card.retrieves:
        predictor = load_predictor(options.adapter, beams=1, precision=options.precision)
        for name, guidance in (("retrieved drafts", Guidance()), ("retrieval as fitted", predictor.guidance)):
            decoders[name] = partial(
                with_index, replace(predictor._evaluator, guidance=guidance), predictor.index
            )
    for size, count in zip(options.batch_sizes, options.rows, strict=False):
        examples = load_task(card.task.name, options.data, limit=count * (12 if options.edited else 1)).test
        rows = [encode_row(backbone.codec, backbone.task, row.inputs) for row in examples]
        if options.edited:
            texts = (
                text for at in range(0, len(rows), 32) for text in decoders["predict"](rows[at : at + 32], [])
            )
            kept = [at for at, text in enumerate(texts) if text.strip() != examples[at].source][:count]
            examples, rows = [examples[at] for at in kept], [rows[at] for at in kept]
        for decode in decoders.values():
            decode(rows[-1:], examples[-1:])  # to warm up
        compare(decoders, rows, examples, card.task, size)


if __name__ == "__main__":
    main()
