"""A full-size checkpoint with random weights, for timing where the real ones cannot be had.

python benchmarks/random_weights.py SOURCE OUT

SOURCE is a folder with a checkpoint's config and tokenizer.
"""

import shutil
import sys

from safetensors.torch import save_model
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM

if __name__ == "__main__":
    source, out = sys.argv[1:]
    shutil.copytree(source, out, copy_function=shutil.copyfile)
    config = AutoConfig.from_pretrained(out)
    model = (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModel).from_config(config)
    save_model(model, f"{out}/model.safetensors", metadata={"format": "pt"})
