"""The README.md of a trained adapter, and of its export."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from huggingface_hub import ModelCardData

from peft_struct.analysis.languages import LANGUAGES
from peft_struct.backbones.loading import AUTO_CLASSES

if TYPE_CHECKING:
    from peft_struct.training.adapter import Card

_SETTINGS = ("batch_size", "source_length", "target_length", "precision", "load_in_4bit", "preset")
_PREDICTING = """Install peft-struct (`pip install .` in a clone of its repository).
`FOLDER` stands for this folder.

```python
from peft_struct import load_predictor

predict = load_predictor(FOLDER)
[answer] = predict([{example}])
```

That prepares each input as in training, as does `peft-struct predict FOLDER INPUTS`."""
_AS_PEFT = """

As a peft model{without}:

```python
from peft import PeftModel
from peft_struct import load_backbone

base, tokenizer = load_backbone({arguments})
model = PeftModel.from_pretrained(base, FOLDER)
```"""


def adapter_card(card: "Card", is_readable: bool) -> str:
    """`is_readable` says that the adapter needs no `GraphCollator`."""
    task = card.task
    loading = _PREDICTING.format(example="(CODE, OTHER_CODE)" if task.paired else "TEXT")
    if card.retrieves:
        loading += (
            " It needs the index of training rows, which is not in this folder; or pass `retrieval=False`."
        )
    if card.trains == "adapter" and not task.behaviour.locates:
        named = {
            "source_language": task.source_language,
            "target_language": task.target_language,
            "language_codes": card.language_codes,
            "load_in_4bit": card.settings.get("load_in_4bit"),
            **task.behaviour.head_options(task),
        }
        arguments = [ascii(card.backbone), ascii(card.task_type)]
        arguments += [f"{name}={value!a}" for name, value in named.items() if value]
        loading += _AS_PEFT.format(
            without=", without retrieval" * card.retrieves, arguments=", ".join(arguments)
        )
        if not is_readable:
            loading += "\n\nIt reads each input's graph: make its batches with `peft_struct.GraphCollator`."
        loading += _inputs(card)
    return describe(card, loading, "peft" if card.trains == "adapter" else "transformers")


def _as_transformers(task_type: str) -> str:
    name = AUTO_CLASSES[task_type].__name__
    return f"""```python
from transformers import {name}, AutoTokenizer

model, tokenizer = {name}.from_pretrained(FOLDER), AutoTokenizer.from_pretrained(FOLDER)
```"""


def plain_card(config: Any, backbone: str) -> str:
    """For the export of an adapter from someone's own script, of which only its peft config is known."""
    method, task_type = (getattr(each, "value", each) for each in (config.peft_type, config.task_type))
    title = f"# {method} for {task_type}"
    return f"{title}\n\nMerged into `{backbone}` by peft-struct.\n\n{_as_transformers(task_type)}\n"


def export_card(card: "Card") -> str:
    loading = _as_transformers(card.task_type) + _inputs(card)
    if card.retrieves:
        loading += "\n\nThis model has no retrieval, so its scores are those without."
    return describe(card, loading, "transformers")


def _inputs(card: "Card") -> str:
    """What someone must know who calls the model directly."""
    task, notes = card.task, []
    if task.summarizes:
        notes.append("Give it code without comments or docstrings.")
    if task.chats:
        notes.append("Give each input as a user's message in the chat template.")
    elif card.task_type == "CAUSAL_LM":
        notes.append("End each input with a line break.")
    if task.score_range:
        notes.append("For the score, multiply its output by {1:g} and add {0:g}.".format(*task.score_range))
    return "\n\n" * bool(notes) + " ".join(notes)


def describe(card: "Card", loading: str, library: str) -> str:
    task, training = card.task, card.training or {}
    # The Hub takes a base model only if it has that model.
    base = None if card.backbone.startswith("local:") else card.backbone
    languages = [each for each in LANGUAGES if each in (task.source_language, task.target_language)]
    header = ModelCardData(base_model=base, library_name=library, tags=["peft-struct", "code", *languages])
    facts = {
        "backbone": card.backbone,
        "task": task.name,
        "source_language": task.source_language,
        "target_language": task.target_language,
        "labels": task.labels or None,
        "method": card.method,
        "seed": card.seed,
        "learning_rate": card.learning_rate,
        **{name: training.get(name) for name in ("trainable_parameters", "steps", "best_step")},
        **{name: getattr(task, name, card.settings.get(name)) or None for name in _SETTINGS},
    }
    # As indented code, a class's name cannot be read as Markdown or HTML.
    listed = "\n".join(
        f"    {name}: {json.dumps(value)}" for name, value in facts.items() if value is not None
    )
    return (
        f"---\n{header.to_yaml()}\n---\n\n# {card.method} for {task.name}\n\nTrained with peft-struct.\n\n"
        f"## Backbone, task and settings\n\n{listed}\n\n## Validation scores\n\n{_scores(card)}\n\n"
        f"## How to load it\n\n{loading}\n"
    )


def _scores(card: "Card") -> str:
    training = card.training or {}
    own = "this model, without retrieval" if card.retrieves else "this model"
    rows: Mapping[str, Any] = training.get("scores") or {own: training.get("validation_metrics")}
    if not (keys := list(next(iter(rows.values())) or ())):
        return "Nothing was trained, so there are none."
    lines = [["", *keys], ["---", *["--:"] * len(keys)]]
    lines += [[name.capitalize(), *(f"{row[key]:.2f}" for key in keys)] for name, row in rows.items()]
    failure = f"\n\n**The training failed:** {training['failure']}." if training.get("failure") else ""
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{table}\n\nThese rows also chose the best step, so new rows may score lower.{failure}"
