"""The `export` command: an adapter merged into a plain transformers folder."""

import io
import json
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import PeftConfig
from safetensors import safe_open
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from peft_struct.backbones.chat import dated_template
from peft_struct.backbones.checkpoints import public_name
from peft_struct.backbones.layout import head_modules
from peft_struct.backbones.loading import AUTO_CLASSES, empty_model, load_backbone, read_config
from peft_struct.backbones.roberta_seq2seq import RobertaSeq2Seq
from peft_struct.backbones.tokenization import UniXcoderTokenizer
from peft_struct.errors import InputError
from peft_struct.methods import BitFitConfig, BottleneckConfig, DeepPrefixConfig, PassTuningConfig
from peft_struct.methods.bitfit import merge_biases
from peft_struct.storage import share_mode, writing
from peft_struct.training.adapter import CARD, WEIGHTS, Card, load_adapter, load_trained, require_whole
from peft_struct.training.model_card import export_card, plain_card
from peft_struct.training.placement import Placement

_UNMERGEABLE = {
    PassTuningConfig: "a graph network",
    DeepPrefixConfig: "a prefix",
    BottleneckConfig: "layers of its own",
}


def export_adapter(
    adapter: str | Path, out: str | Path, *, backbone: str | Path | None = None, force: bool = False
) -> list[str]:
    """Merge an adapter into its backbone, and write a folder that transformers loads without this package.

    Args:
        adapter: A folder from `train`, one run's from `bench`, or one that peft saved.
        out: A new or empty folder.
        backbone: Where the adapter's backbone is, if it has moved.
        force: Export it even though its training failed.

    Returns:
        Notes on how the result differs from the adapter.

    Raises:
        InputError: The adapter cannot be merged or loaded, or `out` holds files.
    """
    folder, out = Path(adapter).expanduser(), Path(out).expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists; export writes only a new or empty folder")
    has_config = (folder / "adapter_config.json").is_file()
    config = _mergeable_config(folder) if has_config else None
    card = None if has_config and not (folder / CARD).exists() else Card.read(folder)
    if card is None:
        model, tokenizer = _load_plain(folder, config, backbone)
    else:
        model, tokenizer = _load_ours(folder, card, backbone, force)
    model = _merged(folder, model, config) if config else model
    if card is not None:
        _set_task(model, card)
        if card.task.chats:
            tokenizer.chat_template = dated_template(tokenizer)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as scratch, redirect_stderr(io.StringIO()):
            whole = Path(scratch, "model")
            model.save_pretrained(whole)
            _plain(tokenizer).save_pretrained(whole)
            text = export_card(card) if card else plain_card(config, public_name(model.name_or_path))
            (whole / "README.md").write_text(text, encoding="utf-8")
            share_mode(whole / "config.json")
            whole.replace(out)
    return _notes(card) if card else []


def _refusal(folder: Path, reason: str) -> InputError:
    advice = (
        "peft_struct.load_predictor" if (folder / CARD).exists() else "peft, or train one for load_predictor"
    )
    return InputError(f"{folder} cannot be merged into a plain model: {reason}. Use it with {advice}")


def _mergeable_config(folder: Path) -> Any:
    try:
        config = PeftConfig.from_pretrained(str(folder))
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{folder / 'adapter_config.json'} is damaged, or of an unknown method ({error})"
        ) from error
    if part := "a prefix" if config.is_prompt_learning else _UNMERGEABLE.get(type(config)):
        raise _refusal(folder, f"it has {part}")
    return config


def _load_ours(folder: Path, card: Card, backbone: str | Path | None, force: bool) -> tuple[Any, Any]:
    card.require_useful(folder, force)
    name = str(folder if card.trains == "everything" else backbone or card.backbone)
    if card.task.behaviour.locates:
        raise _refusal(folder, "transformers has no class for its head")
    _require_stock(folder, name, card.task_type)
    model, loaded = load_trained(folder, card, name, None, Placement(card.settings["precision"]))
    return model, loaded.tokenizer


def _load_plain(folder: Path, config: Any, backbone: str | Path | None) -> tuple[Any, Any]:
    """An adapter that someone's own script saved."""
    task_type, name = (
        getattr(config.task_type, "value", config.task_type),
        backbone or config.base_model_name_or_path,
    )
    if task_type not in AUTO_CLASSES or not name:
        raise InputError(
            f"{folder}: export needs its backbone, and a task_type among {', '.join(AUTO_CLASSES)}"
        )
    require_whole(weights := folder / WEIGHTS["adapter"])
    _require_stock(folder, str(name), task_type)
    with safe_open(weights, framework="pt") as file:
        shapes = {
            key.removeprefix("base_model.model."): file.get_slice(key).get_shape()
            for key in file.offset_keys()
        }
    labels = None
    if task_type == "SEQ_CLS":
        empty = empty_model(read_config(name), task_type)
        ends = [key for key, _ in empty.named_parameters() if key.partition(".")[0] in head_modules(empty)]
        labels = shapes.get(ends[-1], [None])[0]
    options: Any = {"problem_type": "regression"} if labels == 1 else {}
    model, tokenizer = load_backbone(name, task_type, num_labels=labels, dtype="auto", **options)
    if model.language_tokens:
        raise InputError(
            f"{folder} does not say which language tokens it was trained with. "
            "Load it as you did for training, and call merge_and_unload()"
        )
    if (folder / "tokenizer_config.json").is_file():
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # With added tokens, peft saves the embeddings whole.
    embeddings = model.get_input_embeddings().weight
    paths = [
        name.removesuffix(".weight")
        for name, each in model.named_parameters(remove_duplicate=False)
        if each is embeddings
    ]
    endings = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
    if rows := next(
        (shapes[key][0] for path in paths for end in endings if (key := f"{path}.{end}") in shapes), None
    ):
        model.resize_token_embeddings(rows, mean_resizing=False)
    if len(tokenizer) > len(model.get_input_embeddings().weight):
        raise InputError(f"{folder} has added tokens, and not their embeddings")
    return load_adapter(model, folder), tokenizer


def _untie(model: Any) -> None:
    """Merging into one of two tied weights would change the other too, and loading would tie them again."""
    base = model.get_base_model()
    ends = [each for each in (base.get_input_embeddings(), base.get_output_embeddings()) if each is not None]
    if len(ends) < 2 or not getattr(base.config, "tie_word_embeddings", False):
        return
    shared = {id(each) for end in ends for each in end.parameters()}
    adapted = (each for each in base.modules() if hasattr(each, "adapter_layer_names"))
    if not any(id(weight) in shared for each in adapted for weight in each.parameters()):
        return
    if base.config.is_encoder_decoder:
        raise InputError("it adapts embeddings that are tied to others")
    head = next(each for each in ends[1].modules() if isinstance(each, torch.nn.Linear))
    head.weight, base.config.tie_word_embeddings = torch.nn.Parameter(head.weight.clone()), False


def _require_stock(folder: Path, backbone: str, task_type: str) -> None:
    if isinstance(empty_model(read_config(backbone), task_type), RobertaSeq2Seq):
        raise _refusal(folder, "transformers has no class that generates with this backbone")


@torch.no_grad()
def _merged(folder: Path, model: Any, config: Any) -> Any:
    try:
        _untie(model)
        return (
            merge_biases(model)
            if isinstance(config, BitFitConfig)
            else model.merge_and_unload(safe_merge=True)
        )
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise _refusal(folder, str(error).rstrip(".")) from error


def _set_task(model: Any, card: Card) -> None:
    task = card.task
    if task.labels:
        model.config.id2label = dict(enumerate(task.labels))
        model.config.label2id = {name: number for number, name in enumerate(task.labels)}
    if task.behaviour.writes_text:
        model.generation_config.update(
            max_new_tokens=task.target_length, num_beams=card.beams, do_sample=False
        )


def _plain(tokenizer: Any) -> Any:
    """UniXcoder's frame is part of its back end, which the stock RoBERTa class would replace."""
    if not isinstance(tokenizer, UniXcoderTokenizer):
        return tokenizer
    kept = {
        name: getattr(tokenizer, name)
        for name in ("model_max_length", "split_special_tokens", "model_input_names")
    }
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map, **kept
    )


def _notes(card: Card) -> list[str]:
    notes = {
        "The export has no retrieval, so it predicts as `predict --no-retrieval` does.": card.retrieves,
        "It was trained on 4-bit weights and is merged into the originals, so outputs can differ.": (
            card.settings.get("load_in_4bit")
        ),
    }
    return [note for note, applies in notes.items() if applies]
