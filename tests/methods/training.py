"""A short Trainer run; run as a program, it trains or resumes one for each method."""

import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from peft_struct import initialize_prefix
from tests.methods.models import DEVICE, OUR_METHODS, adapted, batch, fitted, trainable
from tests.tiny import tiny_tokenizer


def trainer(family, task, method, folder, retrieve=True, **settings):
    """Four steps over eight rows of one length, so that every split of a batch has the same mean loss."""
    model = adapted(family, task, method)
    if method == "pass-tuning" and retrieve:
        initialize_prefix(model, tiny_tokenizer(), ["x = f(y)"], language="python")
    inputs = fitted(model, batch(task, [7] * 8, labels=True))
    rows = [{name: column[row].cpu() for name, column in inputs.items()} for row in range(8)]
    defaults = {
        "max_steps": 4,
        "learning_rate": 0.05,
        "optim": "sgd",  # Adam would turn rounding noise in a gradient near zero into a whole step
        "max_grad_norm": 0.0,  # clipping would hide a gradient of the wrong size
        "average_tokens_across_devices": False,  # T5 and BART ignore the count that this relies on
        "per_device_train_batch_size": 4,
        "use_cpu": DEVICE == "cpu",
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
    }
    kind = "Seq2Seq" if task == "SEQ_2_SEQ_LM" else ""
    arguments = getattr(transformers, f"{kind}TrainingArguments")(str(folder), **defaults | settings)
    return getattr(transformers, f"{kind}Trainer")(model, arguments, train_dataset=rows, eval_dataset=rows)


def weights(model):
    return {name: parameter.detach().cpu().clone() for name, parameter in trainable(model).items()}


KEEP_BEST = {
    "save_strategy": "steps",
    "eval_strategy": "steps",
    "save_steps": 1,
    "eval_steps": 1,
    "load_best_model_at_end": True,
}

if __name__ == "__main__":
    job, root = sys.argv[1], Path(sys.argv[2])
    for method in OUR_METHODS:
        if job == "resume":
            # No retrieval here: the exemplar has to come from the checkpoint.
            run = trainer("plbart", "SEQ_CLS", method, root / method, retrieve=False, **KEEP_BEST)
            run.train(resume_from_checkpoint=str(root / method / "checkpoint-2"))
        else:
            checkpointing = {
                "gradient_checkpointing": True,
                "gradient_checkpointing_kwargs": {"use_reentrant": True},
            }
            ranks = {
                "per_device_train_batch_size": 2,
                "ddp_backend": "gloo",
                "ddp_find_unused_parameters": False,
            }
            run = trainer("t5", "SEQ_2_SEQ_LM", method, root / method, **ranks, **checkpointing)
            run.train()
            assert run.args.world_size == 2
        if run.is_world_process_zero():
            save_file(weights(run.model), root / f"{method}.safetensors")
    if torch.distributed.is_initialized():
        # A rank that exits while gloo's threads still run is aborted.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
