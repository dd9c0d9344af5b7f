"""What a saved adapter's model card must say, since peft alone cannot load it."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

_HEADING = "## How to load this adapter"
_UNSAID = ("auto_mapping", "inference_mode", "peft_type")
_LOADING = """
{heading}

It was made with `{config}` from peft-struct. Install that package (`pip install .` in a clone of its
repository), and import it before loading. Without the import, peft raises `KeyError: '{peft_type}'`.

```python
from peft import PeftModel
from peft_struct import load_backbone

base, tokenizer = load_backbone(BACKBONE, {task_type!r})
model = PeftModel.from_pretrained(base, ADAPTER)
```

`BACKBONE` is `base_model_name_or_path` in `adapter_config.json`, and `ADAPTER` is this folder. Give
`load_backbone` the languages and the `num_labels` that it had in training.{more}

## Backbone, task and settings

{settings}
"""


def write_card(folder: str | Path, settings: dict[str, Any], *, config: str, more: str) -> None:
    """Put these at the top of the folder's card. All else that it says stays, but peft's blank form."""
    path = Path(folder, "README.md")
    card = ModelCard.load(path) if path.is_file() else ModelCard("---\nlibrary_name: peft\n---\n")
    if _HEADING not in card.text:
        stated = {
            name: value for name, value in settings.items() if value is not None and name not in _UNSAID
        }
        facts = {
            "config": config,
            "peft_type": settings["peft_type"].value,
            "task_type": getattr(settings["task_type"], "value", settings["task_type"])
            or "FEATURE_EXTRACTION",
            "more": more,
            "settings": "\n".join(
                f"    {name}: {json.dumps(value, default=str)}" for name, value in stated.items()
            ),
        }
        card.text = _LOADING.format(heading=_HEADING, **facts) + card.text.replace(_blank_form(), "")
        card.save(path)


def _blank_form() -> str:
    return ModelCard.from_template(ModelCardData()).text.strip()
