"""Tiny random checkpoints, saved to folders that `load_backbone` takes.

`save_tiny` needs no assets: it trains its own tokenizer. `save_skeleton` keeps a real checkpoint's
config and tokenizer files, quirks included, and changes only the sizes.
"""

import io
import json
import shutil
from functools import cache
from pathlib import Path

import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

FAMILIES = ("t5", "bart", "plbart", "roberta", "unixcoder", "llama")
SKELETONS = (
    "codet5-small",
    "codet5-base",
    "plbart-base",
    "unixcoder-base",
    "graphcodebert-base",
    "codebert-base",
)

_CORPUS = [
    "def add(a, b):\n    return a + b\n",
    "def total(items):\n    result = 0\n    for item in items:\n        result += item\n    return result\n",
    "public int size() { return count; }",
    "public int Size() { return count; }",
    'public static void main(String[] args) { if (x != null) { print("value"); } else { run(x); } }',
    "Return the sum of the items in the list.",
]
_T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 2}
_BART_SIZES = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "num_hidden_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
_ROBERTA_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
_SIZES = {"t5": _T5_SIZES, "bart": _BART_SIZES, "plbart": _BART_SIZES, "roberta": _ROBERTA_SIZES}

_BART = {**_BART_SIZES, "dropout": 0.0, "attention_dropout": 0.0, "max_position_embeddings": 1024}
_ROBERTA = {**_ROBERTA_SIZES, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_RECIPES = {
    "t5": ("T5ForConditionalGeneration", {**_T5_SIZES, "dropout_rate": 0.0, "decoder_start_token_id": 1}),
    "bart": ("BartForConditionalGeneration", _BART),
    "plbart": ("PLBartForConditionalGeneration", _BART),
    "roberta": ("RobertaModel", {**_ROBERTA, "max_position_embeddings": 514}),
    "unixcoder": ("RobertaModel", {**_ROBERTA, "max_position_embeddings": 1026}),
    "llama": ("LlamaForCausalLM", {**_ROBERTA_SIZES, "num_key_value_heads": 1, "tie_word_embeddings": True}),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 16, "n_layer": 2, "n_head": 2}),
    "mamba": ("MambaForCausalLM", {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}),
    "modernbert": ("ModernBertForMaskedLM", {**_ROBERTA_SIZES, "cls_token_id": 0, "sep_token_id": 2}),
    "distilbert": ("DistilBertForMaskedLM", {"dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2}),
}
_RECIPES["chat"] = _RECIPES["llama"]
_DECODERS = ("llama", "chat", "gpt2", "mamba")
CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|start|>system\nHelp.<|end|>\n{% endif %}"
    "{% for each in messages %}<|start|>{{ each.role }}\n{{ each.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


@cache
def _byte_level_vocabulary():
    trainer = ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator(_CORPUS, 320, min_frequency=1, special_tokens=special, show_progress=False)
    return json.loads(trainer.to_str())["model"]


def tiny_tokenizer(extra_tokens=()):
    """A lossless byte-level tokenizer of 320 tokens: `<s>` 0, `<pad>` 1, `</s>` 2."""
    model = _byte_level_vocabulary()
    vocab = {token: index for index, token in enumerate([*model["vocab"], *extra_tokens])}
    return transformers.RobertaTokenizer(vocab=vocab, merges=[tuple(pair) for pair in model["merges"]])


def _save_tokenizer(family, folder):
    """Write the family's tokenizer and return the size of its vocabulary."""
    if family == "plbart":
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*" ".join(_CORPUS).splitlines(), " ".join(map(chr, range(33, 127)))]),
            model_writer=model,
            model_type="bpe",
            vocab_size=160,
            character_coverage=1.0,
            num_threads=1,
            minloglevel=2,
        )
        (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
        return 160 + 5  # <pad>, three languages and <mask>
    marks = ("<encoder-decoder>", "<encoder-only>", "<mask0>") if family == "unixcoder" else ()
    tokenizer = tiny_tokenizer(marks)
    if family in _DECODERS:
        # As with real decoders: no padding token, and no end token added to the input.
        backend = tokenizer.backend_tokenizer
        backend.post_processor = None
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
        )
    if family == "chat":
        tokenizer.add_tokens(["<|start|>", "<|end|>"], special_tokens=True)
        tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    return len(tokenizer)


def _random_model(model_class, config, seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return model_class(config)


def save_tiny(family, folder, *, seed=0, **config_changes):
    """Save a 16-wide, two-layer model of one of `FAMILIES`, with no dropout. Returns the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    class_name, settings = _RECIPES[family]
    model_class = getattr(transformers, class_name)
    tokens = {"bos_token_id": 0, "pad_token_id": None if family in _DECODERS else 1, "eos_token_id": 2}
    settings = {**settings, **tokens, "vocab_size": _save_tokenizer(family, folder), **config_changes}
    _random_model(model_class, model_class.config_class(**settings), seed).save_pretrained(folder)
    return folder


def save_skeleton(assets, name, folder, *, seed=0, **config_changes):
    """Save a 16-wide model with the true config and tokenizer of one of `SKELETONS`. Returns the folder.

    Its dropout is the true one, and its weights are in `pytorch_model.bin`, as on the Hub.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for file in (Path(assets) / "checkpoints" / name).iterdir():
        shutil.copyfile(file, folder / file.name)
    settings = json.loads((folder / "config.json").read_text())
    settings |= _SIZES[settings["model_type"]] | config_changes
    (folder / "config.json").write_text(json.dumps(settings))
    model_class = getattr(transformers, settings["architectures"][0])
    model = _random_model(model_class, transformers.AutoConfig.from_pretrained(folder), seed)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


def put_in_hub_cache(folder, repo_id, cache_dir):
    """Make `folder` the cached copy of a Hub model, for `HF_HUB_CACHE` or `cache_dir`. Returns the cache."""
    repository = Path(cache_dir) / f"models--{repo_id.replace('/', '--')}"
    commit = "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return Path(cache_dir)
