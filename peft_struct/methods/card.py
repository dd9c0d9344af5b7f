"""What a saved adapter's model card must say, since peft alone cannot load it."""

from pathlib import Path

from huggingface_hub import ModelCard

_HEADING = "## How to load this adapter"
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
"""


def write_card(folder: str | Path, *, config: str, peft_type: str, task_type: str, more: str) -> None:
    """Put the instructions at the top of the folder's card, and keep whatever else it says."""
    path = Path(folder, "README.md")
    card = ModelCard.load(path) if path.is_file() else ModelCard("---\nlibrary_name: peft\n---\n")
    if _HEADING not in card.text:
        facts = {"config": config, "peft_type": peft_type, "task_type": task_type, "more": more}
        card.text = _LOADING.format(heading=_HEADING, **facts) + card.text
        card.save(path)
