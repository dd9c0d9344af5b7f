"""Teach a model to summarise the functions of your own repository, reading each function's graph.

python examples/own_repository.py codet5-small my-repository adapter
"""

import sys

from peft import get_peft_model
from transformers import Trainer, TrainingArguments

from peft_struct import GraphCollator, load_backbone, plus_config
from peft_struct.tasks import load_task

backbone, repository, out = sys.argv[1:]
data = load_task(data=repository)  # documented functions, without their documentation, split by file
language = data.task.source_language

model, tokenizer = load_backbone(backbone, "SEQ_2_SEQ_LM", source_language=language)
model = get_peft_model(model, plus_config(model, "SEQ_2_SEQ_LM"))
collate = GraphCollator(tokenizer, language, source_length=256, target_length=32)

rows = [{"source": row.source, "target": row.target} for row in data.train]
arguments = TrainingArguments(
    out, num_train_epochs=5, learning_rate=1e-3, save_strategy="no", report_to="none"
)
Trainer(model, arguments, collate, train_dataset=rows).train()
model.save_pretrained(out)

unseen = data.test[:3]
batch = collate([row.source for row in unseen]).to(model.device)
for row, ids in zip(unseen, model.eval().generate(**batch, num_beams=4, max_new_tokens=32), strict=True):
    print(f"Wanted: {row.target}\nWrote:  {tokenizer.decode(ids, skip_special_tokens=True)}")
