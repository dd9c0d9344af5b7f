"""Graphs for a sentence-transformers model, built from its texts."""

from functools import partial
from typing import Any, TypeVar

from peft_struct.analysis import resolve_language
from peft_struct.backbones.codec import Codec
from peft_struct.errors import InputError
from peft_struct.methods.pass_tuning.batch_graphs import Code, row_table, stacked
from peft_struct.methods.pass_tuning.input_layer import GRAPH, InputGraphLayer

Model = TypeVar("Model")


def with_graphs(model: Model, language: str) -> Model:
    """Make a `SentenceTransformer` give each text's graph to its adapter. A query gets none.

    It serves any tokenizer, also one that loses white space. Call it again after loading the model.

    Args:
        model: With an adapter that has `graph="input"`. It is changed in place.
        language: That of the texts which are not queries.

    Returns:
        `model`.

    Raises:
        InputError: It has no such adapter.
    """
    module = model[0]  # type: ignore[index]
    if not hasattr(module, "tokenizer") or InputGraphLayer.of(module) is None:
        raise InputError('with_graphs needs a SentenceTransformer with an adapter that has graph="input".')
    if "preprocess" not in vars(module):
        module.register_forward_pre_hook(_require_task)
    # Not a module class of our own, which sentence-transformers would load only with trust_remote_code.
    module.preprocess = partial(_preprocess, module, resolve_language(language))
    return model


def _preprocess(module: Any, language: str, inputs: list[Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    features = type(module).preprocess(module, inputs, *args, **kwargs)
    if not all(isinstance(text, str) for text in inputs) or (inputs and "attention_mask" not in features):
        raise InputError("A graph needs each input as a string, in a padded batch.")
    codec, tables = Codec(None, module.tokenizer, "FEATURE_EXTRACTION"), []
    for number, text in enumerate(inputs):
        ids, real = features["input_ids"][number].numpy(), features["attention_mask"][number].nonzero()
        place = int(real[0]) + len(codec.source_frame[0]), int(real[-1]) + 1 - len(codec.source_frame[1])
        tables.append(
            row_table(codec, language, [] if kwargs.get("task") == "query" else [Code(text, *place)], ids)
        )
    if tables:
        features[GRAPH], features["task"] = stacked(tables), kwargs.get("task")
    return features


def _require_task(module: Any, args: tuple[Any, ...]) -> None:
    """Queries that were trained with graphs would meet none in `encode_query`."""
    if module.training and args[0].get("task") is None:
        raise InputError(
            "Say which columns are code: give the training arguments a "
            'router_mapping such as {"anchor": "query", "positive": "document"}.'
        )
