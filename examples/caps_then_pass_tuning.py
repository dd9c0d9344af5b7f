"""Pre-train on a repository with CAPS, then tune the result with Pass-Tuning. Real runs need more steps.

python examples/caps_then_pass_tuning.py codet5-small my-repository out
"""

import sys
from pathlib import Path

from caps_pretrain.training.run import pretrain
from peft_struct import Options, train_adapter

backbone, repository, out = sys.argv[1:]
checkpoint = Path(out, "caps")
# Without comments and docstrings, so that pre-training never sees the summaries that are scored below.
corpus = {"strip_comments": True}
pretrain(
    repository, checkpoint, backbone=backbone, corpus_options=corpus, steps=20, batch_size=2, eval_rows=2
)

options = Options(backbone=checkpoint, data=repository, max_steps=20, target_length=32)
adapter, scores = train_adapter(options, method="pass-tuning", out=Path(out, "adapter"))
print(f"{adapter}: smoothed BLEU {scores['smoothed_bleu']:.2f} on validation rows")
