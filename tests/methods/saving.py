"""Save an adapter beside its backbone; run as a program, load every such adapter under a folder."""

import sys
from pathlib import Path

import peft
from safetensors.torch import save_file

from peft_struct import initialize_prefix
from tests.methods.models import AUTO_CLASSES, DEVICE, adapted, backbone, disturb, output
from tests.tiny import tiny_tokenizer


def saved_adapter(family, task, method, folder):
    """A Pass-Tuning adapter gets an exemplar of its own, which has to be saved with it."""
    base = backbone(family, task)
    base.save_pretrained(folder / "backbone")
    base.name_or_path = str(folder / "backbone")
    model = adapted(family, task, method, base)
    if method == "pass-tuning":
        initialize_prefix(model, tiny_tokenizer(), ["def f(a):\n    return a + 1\n"], language="python")
    disturb(model, seed=7).save_pretrained(folder / "adapter")
    return model


if __name__ == "__main__":
    root, outputs = Path(sys.argv[1]), {}
    for folder in root.iterdir():
        task = folder.name.split()[1]
        name = "AutoModelForFeatureExtraction" if task == "FEATURE_EXTRACTION" else AUTO_CLASSES[task]
        auto_class = getattr(peft, name.replace("Auto", "AutoPeft"))
        outputs[folder.name] = output(
            auto_class.from_pretrained(str(folder / "adapter")).to(DEVICE), task
        ).cpu()
    save_file(outputs, root / "outputs.safetensors")
