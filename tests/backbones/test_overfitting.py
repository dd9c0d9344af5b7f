"""Training and generation agree: a model that has learned a few rows writes them back after a reload."""

import pytest
import torch

from peft_struct import load_backbone
from peft_struct.backbones.codec import Codec
from tests.tiny import save_tiny

PAIRS = {
    "a.size()": "a.Count",
    "b.length()": "b.Length",
    'print("</s>")': 'Log("</s>")',
    "x != y": "x != y",
    "null": "default",
    "final int n;": "int n;",
    "super()": "base()",
    "{ run(); }": "{ Run(); }",
}


def overfit(model, batch, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate, betas=(0.9, 0.98), fused=True)
    scored = batch["labels"] != -100
    for _ in range(800):
        output = model(**batch)
        if output.loss * scored.sum() < 0.6:  # Each row is then more likely than all others together.
            return
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    pytest.fail(f"the loss stayed at {output.loss:.3f}")


def save_and_reload(model, tokenizer, task, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return load_backbone(folder, task)


@pytest.mark.parametrize(
    ("name", "rows", "rate"),
    [("t5", 3, 2e-2), ("bart", 3, 1e-2), ("plbart", 8, 1e-2), ("roberta", 3, 6e-3), ("unixcoder", 3, 1e-2)],
)
def test_an_encoder_decoder_writes_its_rows_back(name, rows, rate, tmp_path):
    torch.manual_seed(0)
    # Six post-norm layers of width 16 barely learn from weights at the scale meant for width 768.
    folder = save_tiny(name, tmp_path / "base", **({"initializer_range": 0.2} if name == "roberta" else {}))
    sources, targets = list(PAIRS)[:rows], list(PAIRS.values())[:rows]
    model, tokenizer = load_backbone(folder, "SEQ_2_SEQ_LM", source_language="java", target_language="C#")
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    overfit(model, batch, rate)

    model, tokenizer = save_and_reload(model, tokenizer, "SEQ_2_SEQ_LM", tmp_path)
    for beams in (1, 3):
        inputs = tokenizer(sources, padding=True, return_tensors="pt")
        generated = model.generate(**inputs, num_beams=beams, max_new_tokens=16)
        assert tokenizer.batch_decode(generated, skip_special_tokens=True) == targets


def test_a_decoder_writes_its_rows_back(checkpoint, tmp_path):
    model, tokenizer = load_backbone(checkpoint("llama"), "CAUSAL_LM")
    codec = Codec(model.config, tokenizer, "CAUSAL_LM")
    rows = [
        (codec.encode_source(a, 32).ids, codec.encode_target(b, 32).ids) for a, b in list(PAIRS.items())[:3]
    ]
    batch = tokenizer.pad({"input_ids": [source + target for source, target in rows]}, return_tensors="pt")
    width = batch["input_ids"].shape[1]
    batch["labels"] = torch.tensor([[-100] * (width - len(target)) + target for _, target in rows])
    overfit(model, batch, 1e-2)

    model, tokenizer = save_and_reload(model, tokenizer, "CAUSAL_LM", tmp_path)
    prompts = tokenizer.pad({"input_ids": [source for source, _ in rows]}, return_tensors="pt")
    generated = model.generate(**prompts, max_new_tokens=16)[:, prompts["input_ids"].shape[1] :]
    assert [codec.decode(row) for row in generated] == list(PAIRS.values())[:3]
