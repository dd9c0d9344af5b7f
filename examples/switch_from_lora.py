"""An ordinary Trainer script that used LoRA. Only the import and the config have changed.

python examples/switch_from_lora.py facebook/bart-base adapter
"""

import sys

from datasets import Dataset
from peft import get_peft_model
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

from peft_struct import plus_config

backbone, out = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(backbone)
model = AutoModelForSeq2SeqLM.from_pretrained(backbone)

# With LoRA: LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules="all-linear")
model = get_peft_model(model, plus_config(model, "SEQ_2_SEQ_LM", language="java"))

fields = ["size", "count", "total", "width", "depth", "value", "first", "last"]
rows = Dataset.from_list(
    [
        dict(tokenizer(f"int get() {{ return {name}; }}", text_target=f"Returns the {name}."))
        for name in fields
    ]
)
arguments = TrainingArguments(out, max_steps=20, learning_rate=3e-3, save_strategy="no", report_to="none")
trainer = Trainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), train_dataset=rows, eval_dataset=rows)

before = trainer.evaluate()["eval_loss"]
trainer.train()
print(f"Loss before: {before:.4f}, after: {trainer.evaluate()['eval_loss']:.4f}")
model.save_pretrained(out)
