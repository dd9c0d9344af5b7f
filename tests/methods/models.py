"""The models, methods and batches that the contract suite runs over.

Set PEFT_STRUCT_TEST_DEVICE=cuda to run it on a GPU.
"""

import os

import pytest
import torch
import transformers
from peft import get_peft_model

from peft_struct import BitFitConfig, BottleneckConfig, DeepPrefixConfig, PassTuningConfig, lora_config
from peft_struct.graph.table import EDGE, LINK, NODE

DEVICE = os.environ.get("PEFT_STRUCT_TEST_DEVICE", "cpu")
VOCABULARY, PAD, EOS, PREFIX_LENGTH = 320, 1, 2, 6

_BART = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "init_std": 0.2,
    "decoder_start_token_id": EOS,
    "forced_eos_token_id": None,
}
_LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
_BERT = {**_LAYERS, "num_attention_heads": 2, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
# Grouped queries here, and d_kv * heads != d_model for T5: shapes on which other libraries broke.
_LLAMA = {**_LAYERS, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
_T5 = {"d_model": 16, "d_kv": 6, "d_ff": 32, "num_heads": 2, "num_layers": 2, "dropout_rate": 0.0}
_GPT = {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.2, "n_positions": 64}
_GPT |= dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
SETTINGS = {
    "t5": {**_T5, "decoder_start_token_id": PAD},
    **dict.fromkeys(["bart", "plbart", "mbart"], _BART),
    **dict.fromkeys(["roberta", "xlm-roberta", "bert"], _BERT),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], _LLAMA),
    # Fused projections, Conv1D, and windows that are shorter than a row.
    "starcoder2": {**_LLAMA, "sliding_window": 4, "intermediate_size": 24},
    "stablelm": {**_LAYERS, "num_attention_heads": 2, "num_key_value_heads": 2, "partial_rotary_factor": 0.5},
    "codegen": {**_GPT, "n_head": 4, "rotary_dim": 2},
    "phi3": {**_LLAMA, "sliding_window": 4},
    "gemma2": {**_LLAMA, "sliding_window": 4, "query_pre_attn_scalar": 6, "attn_logit_softcapping": 1.0},
    **dict.fromkeys(["gpt2", "gpt_bigcode"], _GPT),
    "modernbert": {
        **_LAYERS,
        "num_attention_heads": 2,
        "local_attention": 4,
        "cls_token_id": 0,
        "sep_token_id": EOS,
    },
    # CodeT5+ 220M is a T5 with a dense ReLU, whose heads fill its width, and which starts from padding.
    "codet5p": {
        **_T5,
        "d_kv": 8,
        "feed_forward_proj": "relu",
        "n_positions": 512,
        "decoder_start_token_id": PAD,
    },
}
AUTO_CLASSES = {
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "FEATURE_EXTRACTION": "AutoModel",
    "CAUSAL_LM": "AutoModelForCausalLM",
}

GENERATORS = [
    ("t5", "SEQ_2_SEQ_LM"),
    ("bart", "SEQ_2_SEQ_LM"),
    ("plbart", "SEQ_2_SEQ_LM"),
    ("llama", "CAUSAL_LM"),
]
CLASSIFIERS = [(family, "SEQ_CLS") for family in ("t5", "plbart", "roberta", "llama")]
EXTRACTORS = [(family, "FEATURE_EXTRACTION") for family in ("t5", "bart", "roberta")]
NEWER_GENERATORS = [
    *[(family, "CAUSAL_LM") for family in ("starcoder2", "gpt_bigcode", "gpt2", "gemma2", "phi3")],
    ("codet5p", "SEQ_2_SEQ_LM"),
]
NEWER = [*NEWER_GENERATORS, ("modernbert", "SEQ_CLS")]
CASES = GENERATORS + CLASSIFIERS + EXTRACTORS
ONE_OF_EACH_FAMILY = [GENERATORS[0], GENERATORS[2], CLASSIFIERS[2], GENERATORS[3]]

PREFIX_METHODS = ["pass-tuning", "prefix"]
OUR_METHODS = [*PREFIX_METHODS, "pass-tuning-plus", "bitfit", "adapter"]
METHODS = [*OUR_METHODS, "lora"]


def over(cases, methods=OUR_METHODS):
    """Run a test for each (family, task) in `cases` with each method."""
    rows = [(*case, method) for case in cases for method in methods]
    return pytest.mark.parametrize(("family", "task", "method"), rows)


def backbone(family, task, attention="sdpa", **changes):
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": 0}
    config = transformers.AutoConfig.for_model(
        family.replace("codet5p", "t5"), **{**SETTINGS[family], **tokens, **changes}
    )
    attention = "eager" if family == "gemma2" else attention  # SDPA cannot cap its scores
    torch.manual_seed(0)
    model = getattr(transformers, AUTO_CLASSES[task]).from_config(config, attn_implementation=attention)
    return model.to(DEVICE).eval()


def method_config(method, model, task):
    if method == "lora":
        return lora_config(model, task, rank=2)
    return {
        "pass-tuning": PassTuningConfig(task_type=task, num_virtual_tokens=PREFIX_LENGTH, gnn_width=16),
        "pass-tuning-input": PassTuningConfig(task_type=task, graph="input", gnn_width=16),
        "pass-tuning-plus": PassTuningConfig(task_type=task, graph="input", gnn_width=16, lora_rank=2),
        "prefix": DeepPrefixConfig(task_type=task, num_virtual_tokens=PREFIX_LENGTH),
        "bitfit": BitFitConfig(task_type=task),
        "adapter": BottleneckConfig(task_type=task, bottleneck_size=4),
    }[method]


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def disturb(model, seed=0):
    """Move the trainable weights off their start, so that an adapter that is skipped or lost shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in trainable(model).values():
            parameter += 0.15 * torch.randn(parameter.shape, generator=generator).to(parameter)
    return model


def adapted(family, task, method, model=None):
    model = backbone(family, task) if model is None else model
    torch.manual_seed(1)
    return disturb(get_peft_model(model, method_config(method, model, task))).eval()


def reads_graphs(model):
    return any(
        getattr(config, "graph", None) == "input" for config in getattr(model, "peft_config", {}).values()
    )


def graph_tables(ids):
    """For each row, a made-up graph over its first three tokens, which depends on those tokens alone."""
    tables = []
    for row in ids.tolist():
        tokens = [(position, token) for position, token in enumerate(row) if token != PAD][:3]
        table = [(NODE, 0, 0, 0)]
        for node, (position, token) in enumerate(tokens, 1):
            table += [(NODE, token, 0, 0), (LINK, position, node, token), (EDGE, node - 1, node, token % 6)]
        tables.append(torch.tensor(table, dtype=torch.int32))
    return torch.nn.utils.rnn.pad_sequence(tables, True).to(ids.device)


def fitted(model, inputs):
    """`inputs`, with graphs if the model reads them."""
    return {**inputs, "code_graph": graph_tables(inputs["input_ids"])} if reads_graphs(model) else inputs


def batch(task, lengths=(9, 4), labels=False):
    """Rows that end with </s>. A decoder-only model's are padded on the left."""
    generator = torch.Generator().manual_seed(0)
    rows = [[*torch.randint(3, VOCABULARY, (n - 1,), generator=generator).tolist(), EOS] for n in lengths]
    side = "left" if task == "CAUSAL_LM" else "right"
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, PAD, side)
    inputs = {"input_ids": ids, "attention_mask": (ids != PAD).long()}
    if labels and task == "SEQ_CLS":
        inputs["labels"] = torch.arange(len(rows)) % 2
    elif labels and task == "SEQ_2_SEQ_LM":
        inputs["labels"] = torch.randint(3, VOCABULARY, (len(rows), 5), generator=generator)
    elif labels and task == "CAUSAL_LM":
        inputs["labels"] = ids.masked_fill((ids != PAD).cumsum(1) <= 3, -100)  # the prompt
    return {name: tensor.to(DEVICE) for name, tensor in inputs.items()}


def run(model, inputs):
    """Logits or hidden states."""
    if model.config.is_encoder_decoder and "Classification" not in type(_base(model)).__name__:
        inputs = {
            **inputs,
            "decoder_input_ids": inputs["input_ids"].new_tensor([[5, 6, 7]] * len(inputs["input_ids"])),
        }
    return model(**fitted(model, inputs))[0]


def output(model, task):
    with torch.no_grad():
        return run(model, batch(task))


def gradients(model, task):
    model.zero_grad()
    if task == "FEATURE_EXTRACTION":
        run(model, batch(task)).sin().mean().backward()
    else:
        model(**fitted(model, batch(task, labels=True))).loss.backward()
    return {name: parameter.grad for name, parameter in trainable(model).items()}


def _base(model):
    return model.get_base_model() if hasattr(model, "get_base_model") else model
