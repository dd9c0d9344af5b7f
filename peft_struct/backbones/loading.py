"""Load a pretrained model and its tokenizer, set up for code."""

import copy
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import TaskType
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from peft_struct.analysis import resolve_language
from peft_struct.backbones.checkpoints import FILE_OPTIONS, Checkpoint, locate
from peft_struct.backbones.codec import max_positions
from peft_struct.backbones.layout import head_modules, require_in_memory
from peft_struct.backbones.quantizing import four_bit_config, import_without_kernels, keep_trainable
from peft_struct.backbones.roberta_seq2seq import RobertaWithDecoder, UniXcoderSeq2Seq
from peft_struct.backbones.tokenization import UniXcoderTokenizer, language_tokens, load_tokenizer
from peft_struct.errors import InputError

AUTO_CLASSES = {
    "SEQ_2_SEQ_LM": AutoModelForSeq2SeqLM,
    "SEQ_CLS": AutoModelForSequenceClassification,
    "FEATURE_EXTRACTION": AutoModel,
    "CAUSAL_LM": AutoModelForCausalLM,
}
TASK_TYPES = tuple(AUTO_CLASSES)
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def load_backbone(
    name_or_path: str | os.PathLike[str],
    task_type: str | TaskType,
    *,
    num_labels: int | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    language_codes: str | None = None,
    load_in_4bit: bool = False,
    **from_pretrained_kwargs: Any,
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Return the model and tokenizer of an alias, a Hub id or a folder.

    Args:
        name_or_path: codet5, codet5-small, plbart, unixcoder, graphcodebert, codebert, a Hub id or a folder.
        task_type: SEQ_2_SEQ_LM, SEQ_CLS, FEATURE_EXTRACTION or CAUSAL_LM.
        num_labels: The number of classes for SEQ_CLS. By default a saved classifier's own, else two.
        source_language: The programming language of the inputs, or None for natural language.
        target_language: The same for the outputs. PLBART and UniXcoder choose special tokens by these
            two, so give the same ones for training and for prediction.
        language_codes: PLBART's language tokens: `base`, `multi` or `none`. By default the checkpoint's own.
        load_in_4bit: Store the layers' linear weights in four bits, with bitsandbytes.
        from_pretrained_kwargs: Passed on to transformers. `dtype` defaults to float32, and `use_kernels`,
            which fetches native code from the Hub, to False.

    Raises:
        InputError: The model cannot be fetched or read, lacks weights, or cannot do this task.
    """
    task = task_type.value if isinstance(task_type, TaskType) else task_type
    if task not in TASK_TYPES:
        raise InputError(f"unknown task type {task!r}: use one of {', '.join(TASK_TYPES)}")
    source, target = (resolve_language(name) if name else None for name in (source_language, target_language))
    file_options = {key: value for key, value in from_pretrained_kwargs.items() if key in FILE_OPTIONS}
    checkpoint = locate(name_or_path, **file_options)
    options = {**from_pretrained_kwargs, **checkpoint.options}
    options.setdefault("dtype", options.pop("torch_dtype", torch.float32))
    options.setdefault("use_kernels", "kernel_config" in options)
    if not options["use_kernels"]:
        import_without_kernels()

    with _quiet_loading(), _short_errors(checkpoint):
        config = AutoConfig.from_pretrained(checkpoint.name, **checkpoint.options)
        tokenizer = load_tokenizer(checkpoint, config, task, source, target, language_codes)
        model_class = _model_class(checkpoint, config, tokenizer, task)
        if task == "SEQ_CLS":
            options |= _label_options(config, num_labels, options)
        if load_in_4bit:
            options["quantization_config"] = four_bit_config(_empty(model_class, config), options["dtype"])
        model, report = model_class.from_pretrained(
            checkpoint.name, **{**options, "output_loading_info": True, "ignore_mismatched_sizes": True}
        )
    _check_weights(checkpoint, config, model, task, report)
    keep_trainable(model)
    if head_modules(model) or isinstance(model, UniXcoderSeq2Seq):  # offloading breaks these even untuned
        require_in_memory(model)

    if getattr(model.config.get_text_config(), "pad_token_id", None) is None or task == "SEQ_CLS":
        # A decoder-only classifier finds each row's last token by this id.
        model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
    if task in ("SEQ_2_SEQ_LM", "CAUSAL_LM"):
        _reset_generation(model, tokenizer)
    model.language_tokens, model.code_tokenizer = language_tokens(tokenizer, task), tokenizer
    model.untrained_weights = sorted(report["missing_keys"])
    if limit := max_positions(model.config):
        tokenizer.model_max_length = limit
    return model, tokenizer


def read_config(name_or_path: str | os.PathLike[str]) -> PreTrainedConfig:
    """A checkpoint's config. No weights are fetched."""
    checkpoint = locate(name_or_path)
    with _quiet_loading(), _short_errors(checkpoint):
        return AutoConfig.from_pretrained(checkpoint.name, **checkpoint.options)


def read_tokenizer(name_or_path: str, config: PreTrainedConfig) -> PreTrainedTokenizerBase:
    """A checkpoint's tokenizer, to read ids with."""
    checkpoint = locate(name_or_path)
    with _quiet_loading(), _short_errors(checkpoint):
        return load_tokenizer(checkpoint, config, "FEATURE_EXTRACTION", None, None)


def empty_model(config: PreTrainedConfig, task_type: str = "FEATURE_EXTRACTION") -> PreTrainedModel:
    """A checkpoint's model on the meta device, where it has shapes and no weights."""
    checkpoint = Checkpoint(config.name_or_path, {})
    import_without_kernels()
    with _quiet_loading(), _short_errors(checkpoint):
        return _empty(_model_class(checkpoint, config, None, task_type), config)


def _empty(model_class: Any, config: PreTrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        if hasattr(model_class, "from_config"):
            return model_class.from_config(copy.deepcopy(config), trust_remote_code=False)
        return model_class(copy.deepcopy(config))


def _model_class(
    checkpoint: Checkpoint, config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None, task: str
) -> Any:
    if task == "SEQ_2_SEQ_LM" and config.model_type == "roberta":
        return UniXcoderSeq2Seq if isinstance(tokenizer, UniXcoderTokenizer) else RobertaWithDecoder
    kind = type(config)
    # As a causal model, BART would lose its encoder and RoBERTa would see the tokens it is to predict.
    reads_both_ways = kind in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if task == "CAUSAL_LM" and (config.is_encoder_decoder or reads_both_ways):
        raise InputError(f"{checkpoint.name} is not a decoder-only model: load it for SEQ_2_SEQ_LM")
    decoder_only = kind in MODEL_FOR_CAUSAL_LM_MAPPING and kind not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    if task == "SEQ_2_SEQ_LM" and decoder_only and not reads_both_ways:
        raise InputError(f"{checkpoint.name} is a decoder-only model: load it for CAUSAL_LM")
    return AUTO_CLASSES[task]


def _label_options(
    config: PreTrainedConfig, num_labels: int | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Settle the head's size and loss. Left to guess, transformers takes CodeT5 for a regressor."""
    trained = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    if num_labels is None and "id2label" in options:
        num_labels = len(options["id2label"])
    if num_labels is None:
        num_labels = config.num_labels if trained else 2
    same_head = trained and num_labels == config.num_labels
    saved_problem = config.problem_type if same_head else None
    problem = options.get("problem_type") or saved_problem or "single_label_classification"
    if num_labels < (2 if problem == "single_label_classification" else 1):
        raise InputError(
            f"classification needs at least two labels, not {num_labels}: pass num_labels, or "
            'problem_type="regression" for a single score'
        )
    return {"num_labels": num_labels, "problem_type": problem}


def _check_weights(
    checkpoint: Checkpoint, saved: PreTrainedConfig, model: PreTrainedModel, task: str, report: dict[str, Any]
) -> None:
    """Refuse a model in which anything but a new head was left at random values."""
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if task == "SEQ_CLS":
        body = f"{model.base_model_prefix}."
        absent = {key for key in absent if key.startswith(body) and not key.startswith(f"{body}pooler.")}
        if type(model).__name__ in (saved.architectures or ()):  # a saved classifier has its head
            absent |= set(report["missing_keys"])
    elif task == "FEATURE_EXTRACTION" and "pooler.dense.weight" in absent:
        # Masked language models are saved without one, and a random `pooler_output` would pass for features.
        model.pooler = None
        absent = {key for key in absent if not key.startswith("pooler.")}
    elif type(model).__name__ not in (saved.architectures or ()):
        absent = {key for key in absent if key.split(".")[0] not in getattr(model, "fresh_modules", ())}
    if absent:
        raise InputError(
            f"{checkpoint.name} does not fit its config: {len(absent)} of the weights of "
            f"{type(model).__name__} are missing or have another shape, such as {min(absent)}"
        )


def _reset_generation(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Keep only the special tokens. Settings made for prose, like a ban on repeated trigrams, break code."""
    saved = model.generation_config
    if model.config.model_type == "plbart":
        # Training moves the last label, the language or else the end token, to the front.
        start = tokenizer.convert_tokens_to_ids(tokenizer.tgt_lang or tokenizer.eos_token)
    elif isinstance(model, UniXcoderSeq2Seq):
        start = tokenizer.convert_tokens_to_ids("<mask0>")
    elif isinstance(model, RobertaWithDecoder):
        start = tokenizer.eos_token_id
    else:
        start = getattr(model.config, "decoder_start_token_id", saved.decoder_start_token_id)
    ends = saved.eos_token_id if isinstance(saved.eos_token_id, list) else [saved.eos_token_id]
    ends = [end for end in dict.fromkeys([*ends, tokenizer.eos_token_id]) if end is not None]
    if start is not None:
        model.config.decoder_start_token_id = start
    model.generation_config = GenerationConfig(
        bos_token_id=saved.bos_token_id,
        eos_token_id=ends[0] if len(ends) == 1 else ends or None,
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=start,
    )


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """Hide the report that `_check_weights` replaces and the bar for reading weights, but not downloads."""

    def bar(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return factory(*args, **{**kwargs, "disable": True})

    verbosity = logging.get_verbosity()
    if verbosity == logging.WARNING:
        logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(bar)
    # Otherwise loading a .bin file asks the Hub, in the background, to convert the repository.
    users_choice = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        if not users_choice:
            os.environ.pop(_NO_CONVERSION, None)
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


@contextmanager
def _short_errors(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        message = f"cannot load {checkpoint.name}: its weights file is damaged or holds more than tensors"
        raise InputError(message) from error
    except KeyError as error:
        raise InputError(f"cannot load {checkpoint.name}: unknown or missing entry {error}") from error
    except Exception as error:  # The libraries share no base class, and tokenizers raises this one.
        cause = str(error).strip().replace(":\n   ", ":").partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot load {checkpoint.name}: {cause}") from error
