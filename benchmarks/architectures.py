"""Which of transformers' architectures each method serves, on tiny random models.

    python benchmarks/architectures.py [MODEL_TYPE...]

Each is tried as a generator, or else as a classifier. A method passes if a padded row gives what it gives
alone, and if all that it trains gets a gradient, but in layers that get none in the model itself. An
architecture that cannot be shrunk, or that fails without any adapter, is not tried.
"""

import copy
import sys
import warnings
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from peft_struct import InputError, speed_up
from peft_struct.backbones.loading import empty_model
from peft_struct.graph.table import EDGE, LINK, NODE
from peft_struct.tasks.kinds import KINDS
from peft_struct.training.adapting import adapt, require_fit
from peft_struct.training.methods import METHODS

TRIED = ("lora", "bitfit", "adapter", "prefix", "pass-tuning-plus")
SIZES = {
    32: "hidden_size d_model n_embd embedding_size word_embed_proj_dim dim pooler_hidden_size",
    48: "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size "
    "shared_expert_intermediate_size",
    2: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers num_experts_per_tok",
    4: "num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads num_heads "
    "num_experts num_local_experts n_routed_experts rotary_dim",
    0.0: "layerdrop encoder_layerdrop decoder_layerdrop",
    8: "head_dim d_kv",
    1: "n_group topk_group pad_token_id bos_token_id decoder_start_token_id",
    3: "eos_token_id",
    64: "vocab_size",
}
MOST_PARAMETERS = 3_000_000


SETTINGS: Any = SimpleNamespace(num_virtual_tokens=4, sizes={}, load_in_4bit=False)


def tiny_config(model_type: str) -> Any:
    usual = transformers.AutoConfig.for_model(model_type)
    known = usual.to_dict()
    sizes = {
        usual.attribute_map.get(name, name): size for size, names in SIZES.items() for name in names.split()
    }
    return type(usual)(**{name: size for name, size in sizes.items() if name in known})


def batch(model: Any, task_type: str, rows: slice, length: int) -> dict[str, Any]:
    ids = torch.tensor([[5, 6, 7, 8, 9, 3], [9, 8, 7, 3, 1, 1]])[rows, :length]
    inputs = {"input_ids": ids, "attention_mask": (ids != 1).long(), "use_cache": False}
    inputs["labels"] = {
        "SEQ_CLS": ids[:, 0] % 2,
        "SEQ_2_SEQ_LM": ids[:, :3].clone(),
        "CAUSAL_LM": ids.masked_fill((ids == 1) | (torch.arange(length) < 2), -100),
    }[task_type]
    if getattr(getattr(model, "active_peft_config", None), "graph", None):
        tables = [
            [(NODE, 0, 0, 0), (NODE, 1, 0, 0), (EDGE, 0, 1, 0), (LINK, 0, 1, row[0])] for row in ids.tolist()
        ]
        inputs["code_graph"] = torch.tensor(tables)
    return inputs


def fault(model: Any, task_type: str) -> str | None:
    speed_up(model).train()(**batch(model, task_type, slice(2), 6)).loss.backward()
    trained = {
        name: each for name, each in model.named_parameters() if each.requires_grad and "default" in name
    }
    wrappers = [(name, each) for name, each in model.named_modules() if hasattr(each, "base_layer")]
    idle = tuple(f"{name}." for name, _ in wrappers if name.removeprefix("base_model.model.") in model.idle)
    if unused := [name for name, each in trained.items() if each.grad is None and not name.startswith(idle)]:
        return f"no gradient for {unused[0]}"
    with torch.no_grad():
        for each in trained.values():
            each += 0.05 * torch.randn_like(each)
        padded, alone = (
            model.eval()(**batch(model, task_type, *part)).logits[-1]
            for part in [(slice(2), 6), (slice(1, 2), 4)]
        )
    if not torch.allclose(padded[: len(alone)], alone, atol=1e-3, rtol=1e-3):
        return "padding changes a row"
    if task_type != "SEQ_CLS":
        inputs = batch(model, task_type, slice(1), 6)
        del inputs["labels"], inputs["use_cache"]
        model.generate(**inputs, max_new_tokens=3)
    return None


def outcomes(model_type: str) -> dict[str, str]:
    try:
        config = tiny_config(model_type)
        is_seq2seq = model_type in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        task_type = KINDS["generation"].task_type(config)
        task_type = task_type if is_seq2seq or task_type == "CAUSAL_LM" else "SEQ_CLS"
        empty = empty_model(config, task_type)
        if empty.num_parameters() > MOST_PARAMETERS:
            return {}
        base = type(empty)(config)
        base.idle = set()
        tried = copy.deepcopy(base)
        if fault(tried, task_type):
            return {}
        base.idle = {name.rpartition(".")[0] for name, each in tried.named_parameters() if each.grad is None}
    except Exception:
        return {}
    found = {}
    for name in TRIED:
        try:
            require_fit(config, METHODS[name], task_type, SETTINGS)
        except InputError:
            found[name] = "refused from its config"
            continue
        try:
            problem = fault(adapt(copy.deepcopy(base), METHODS[name], task_type, SETTINGS), task_type)
        except Exception as error:
            problem = repr(error)[:200]
        found[name] = "fails" if problem else "works"
        if problem:
            print(f"{model_type}, {name}: {problem}", flush=True)
    return found


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(50)
    torch.manual_seed(0)
    names = sys.argv[1:] or sorted(
        {
            *auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
            *auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
            *auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        }
    )
    results = {name: found for name in names if (found := outcomes(name))}
    print(f"{len(results)} of {len(names)} architectures could be tried.")
    for method in TRIED:
        groups = defaultdict(list)
        for name, found in results.items():
            groups[found[method]].append(name)
        for outcome, group in groups.items():
            print(f"{method} {outcome}: {len(group)}", *(group if outcome != "works" else ()))


if __name__ == "__main__":
    main()
