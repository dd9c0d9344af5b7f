"""Retrieval for a model that was trained by its user's own script."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from peft_struct.backbones.codec import Codec
from peft_struct.errors import InputError
from peft_struct.inference.predictor import Predictor, reads_graphs
from peft_struct.progress import Monitor
from peft_struct.retrieval.guidance import Guidance
from peft_struct.retrieval.index import RetrievalIndex, is_row
from peft_struct.tasks import Example, Task
from peft_struct.tasks.collation import Collator
from peft_struct.tasks.kinds import KINDS
from peft_struct.training.evaluation import Evaluator
from peft_struct.training.ranks import Ranks


def with_retrieval(
    model: Any,
    tokenizer: Any,
    index: RetrievalIndex,
    validation: Iterable[Sequence[str]] | Guidance,
    *,
    source_length: int = 320,
    target_length: int = 256,
    chat_template: bool = False,
    beams: int = 1,
    batch_size: int = 32,
) -> Predictor:
    """A predictor in which `model` draws on `index`. The model is not changed, and stays on its device.

    Args:
        model, tokenizer: A model that writes its answer for a source, with or without an adapter.
        validation: Held-out sources with their answers, on which the thresholds are fitted; or the
            `guidance` of an earlier predictor.
        source_length, target_length: The most tokens.
        chat_template: Whether the model was trained on each source as a user's message.

    Returns:
        What `load_predictor` does: call it with a list of strings.

    Raises:
        InputError: There are no validation rows, or one is not a source and its answer.
    """
    kind = KINDS["generation"]
    task_type, metrics = kind.task_type(model.config), kind.metrics_for(index.target_language)
    codec = Codec(model.config, tokenizer, task_type, chat_template)
    task = Task(
        kind.name,
        kind.name,
        index.language,
        index.target_language,
        metrics,
        *codec.lengths(source_length, target_length),
    )
    ranks = Ranks.alone(model.device)
    padding = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    half = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
    evaluator = Evaluator(
        model=model,
        codec=codec,
        collator=Collator(padding, task.source_length, task.target_length, task_type == "CAUSAL_LM"),
        task=task,
        reads_graphs=reads_graphs(model),
        precision=half.get(model.dtype, "float32"),
        ranks=ranks,
        beams=beams,
        trained_batch_size=batch_size,
        batch_size=batch_size,
    )
    if not isinstance(validation, Guidance):
        given = list(validation)
        if not given or not all(map(is_row, given)):
            raise InputError("validation takes one or more rows, each a source and its answer")
        examples = [Example(source, answer, origin="".join(name)) for source, answer, *name in given]
        rows = [
            evaluator.encode(row, index.nearest(row.source, row.origin, avoid=row.source)) for row in examples
        ]
        validation = evaluator.fitted(rows, examples, Monitor(quiet=True))
    return Predictor(replace(evaluator, guidance=validation), index)
