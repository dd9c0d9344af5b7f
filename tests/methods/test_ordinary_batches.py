"""`graph="input"` with a `language`, which builds each graph from the batch's own ids."""

import copy

import datasets
import pytest
import torch
import transformers
from peft import get_peft_model
from torch.testing import assert_close

from peft_struct import GraphCollator, InputError, PassTuningConfig, load_backbone, plus_config
from peft_struct.graph.table import LINK
from peft_struct.methods.pass_tuning.batch_graphs import BatchReader
from tests.methods.models import DEVICE, disturb
from tests.tiny import FAMILIES, save_skeleton, save_tiny

CODE = [
    "int add(int a, int b) { int total = a + b; return total; }",
    'void f() { String s = "é€ </s>"; g(s); }',
    "}} not ( code",
    "",
]
PYTHON = 'def f(x):\n    """Text.\n```\ny\n```\n    """\n    if x:\n\t\treturn x  # done'


def loaded(family, folder, task=None, language="java"):
    task = task or ("CAUSAL_LM" if family in ("llama", "chat", "gpt2") else "SEQ_2_SEQ_LM")
    base, tokenizer = load_backbone(save_tiny(family, folder), task, source_language="java")
    model = get_peft_model(base.to(DEVICE), plus_config(base, task, language=language, gnn_width=16))
    collate = GraphCollator(tokenizer, language, task_type=task, chat_template=family == "chat", cache=False)
    return disturb(model).eval(), tokenizer, lambda rows: collate(rows).to(DEVICE)


def ordinary(batch):
    return {name: value for name, value in batch.items() if name != "code_graph"}


def scores(model, *args, **batch):
    steps = {"min_new_tokens": 3, "max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(*args, **batch, **steps, num_beams=2).logits)


def read(reader, batch, is_prompt=False):
    return reader(batch["input_ids"], batch["attention_mask"], batch.get("labels"), is_prompt)


@pytest.mark.parametrize("family", [*FAMILIES, "chat", "gpt2"])
def test_training_and_generation_equal_those_with_the_collator(family, tmp_path):
    model, _, collate = loaded(family, tmp_path)
    batch = collate([{"source": code, "target": "int x = a;"} for code in CODE])
    assert torch.equal(model(**ordinary(batch)).logits, model(**batch).logits)
    assert not torch.equal(
        model(**{**batch, "code_graph": batch["code_graph"][:, :1]}).logits, model(**batch).logits
    )
    prompts = collate(CODE)
    expected = scores(model, **prompts)
    assert torch.equal(scores(model, **ordinary(prompts)), expected)
    assert_close(
        scores(
            copy.deepcopy(model).get_base_model(),
            prompts["input_ids"],
            attention_mask=prompts["attention_mask"],
        ),
        expected,
    )
    assert_close(scores(model, **ordinary(batch)), expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["t5", "plbart", "unixcoder", "llama", "modernbert"])
def test_pairs_equal_those_of_the_collator(family, tmp_path):
    model, _, collate = loaded(family, tmp_path, "SEQ_CLS")
    batch = collate([{"source": CODE[0], "second": second, "label": 1} for second in CODE[1:3]])
    assert torch.equal(model(**ordinary(batch)).logits, model(**batch).logits)


def test_an_encoder_called_alone_and_a_row_cut_within_a_character(tmp_path):
    model, tokenizer, collate = loaded("bart", tmp_path)
    batch, encoder = collate(CODE), model.get_encoder()
    assert torch.equal(encoder(batch["input_ids"], batch["attention_mask"])[0], encoder(**batch)[0])
    for length in range(3, 40):
        cut = tokenizer(CODE[1:2], truncation=True, max_length=length, return_tensors="pt").to(DEVICE)
        assert encoder(**cut)[0].isfinite().all()


@pytest.mark.parametrize("name", ["codet5-small", "plbart-base", "unixcoder-base", "codebert-base"])
def test_the_true_tokenizers_give_the_collators_tables_on_real_rows(name, assets, tmp_path):
    _, tokenizer = load_backbone(save_skeleton(assets, name, tmp_path), "FEATURE_EXTRACTION")
    rows = (assets / "data/translate/valid.java-cs.txt.java").read_text(encoding="utf-8").splitlines()[:60]
    batch = GraphCollator(tokenizer, "java", cache=False)([row for row in rows if len(row) < 600])
    assert torch.equal(read(BatchReader(tokenizer, "java", False), batch), batch["code_graph"])


def test_a_tokenizer_that_loses_what_the_language_needs_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"loses white space.*GraphCollator"):
        loaded("plbart", tmp_path, language="python")
    model, tokenizer, _ = loaded("plbart", tmp_path)
    model.get_encoder()(**tokenizer(['f("http://a#b");'], return_tensors="pt").to(DEVICE))
    with pytest.raises(InputError, match=r"line breaks.*GraphCollator"):
        model.get_encoder()(**tokenizer(["f(); // c\ng();"], return_tensors="pt").to(DEVICE))
    with pytest.raises(InputError, match=r"case.*GraphCollator"):
        BatchReader(transformers.BertTokenizer(), "java", False)
    with pytest.raises(InputError, match='for graph="input"'):
        PassTuningConfig(language="java")


def linked(tokenizer, tables):
    """The text under each row's graph, without white space."""
    links = [{position: token for what, position, _, token in row if what == LINK} for row in tables.tolist()]
    return ["".join(tokenizer.decode(list(row.values())).split()) for row in links]


def chat(tokenizer, *texts, prompt=False):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    messages.insert(0, {"role": "system", "content": "int system;"})
    return tokenizer.apply_chat_template([messages], add_generation_prompt=prompt, return_tensors="pt")


def test_on_a_decoder_the_graph_covers_the_prompts_code_alone(tmp_path):
    _, tokenizer, collate = loaded("chat", tmp_path, language="python")
    reader, asked = (
        BatchReader(tokenizer, "python", True),
        "Explain this:\n```python\nx = f(y)\n```\nBriefly.",
    )
    assert linked(tokenizer, read(reader, chat(tokenizer, asked, prompt=True), True)) == ["x=f(y)"]
    turns = chat(tokenizer, "a = 1", "b = 2", "c = 3", "d = 4")
    assert linked(tokenizer, read(reader, turns)) == ["a=1"]
    prompt = chat(tokenizer, "a = 1", "b = 2", "c = 3", prompt=True)["input_ids"].shape[1]
    turns["labels"] = turns["input_ids"].masked_fill(torch.arange(turns["input_ids"].shape[1]) < prompt, -100)
    assert linked(tokenizer, read(reader, turns)) == ["a=1c=3"]
    batch = collate([PYTHON]).to("cpu")  # its fence is part of the code
    assert torch.equal(read(reader, batch, True), batch["code_graph"])


def test_a_template_with_a_date_and_another_start_for_a_new_answer(tmp_path):
    _, tokenizer, _ = loaded("chat", tmp_path)
    tokenizer.chat_template = (
        "{{ strftime_now('%Y') }}{% for each in messages %}<|start|>{{ each.role }}"
        "{{ '<a></a>' if each.role == 'assistant' }}\n{{ each.content }}<|end|>{% endfor %}"
        "{{ '<|start|>assistant<a>x' if add_generation_prompt }}"
    )
    tables = read(BatchReader(tokenizer, "java", True), chat(tokenizer, "f();", prompt=True), True)
    assert linked(tokenizer, tables) == ["f();"]
    batch = GraphCollator(tokenizer, "java", task_type="CAUSAL_LM", chat_template=True)(["f();"])
    assert tokenizer.decode(batch["input_ids"][0], skip_special_tokens=True) == "2025user\nf();assistant<a>x"


def test_a_batch_that_does_not_show_its_prompts_is_refused(tmp_path):
    model, tokenizer, _ = loaded("chat", tmp_path)
    plain, turns = (
        tokenizer(CODE[:1], return_tensors="pt").to(DEVICE),
        chat(tokenizer, CODE[0], "x").to(DEVICE),
    )
    with pytest.raises(InputError, match="must not see a target"):
        model(**plain)
    for batch in (plain, turns):
        with pytest.raises(InputError, match="labels must be -100"):
            model(**batch, labels=batch["input_ids"])
    with pytest.raises(InputError, match="packing"):
        model(
            input_ids=turns["input_ids"],
            position_ids=torch.arange(turns["input_ids"].shape[1], device=DEVICE)[None] % 9,
        )
    with model.disable_adapter():
        model(**plain)


def test_a_lora_script_needs_only_another_config(tmp_path):
    folder = save_tiny("bart", tmp_path / "backbone")
    base = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = get_peft_model(base, plus_config(base, "SEQ_2_SEQ_LM", language="Java"))
    rows = datasets.Dataset.from_list([{"source": code, "target": "size"} for code in CODE])
    rows = rows.map(lambda row: tokenizer(row["source"], text_target=row["target"]))
    arguments = transformers.Seq2SeqTrainingArguments(
        tmp_path / "out",
        max_steps=4,
        learning_rate=0.01,
        report_to=[],
        predict_with_generate=True,
        generation_max_length=4,
        use_cpu=DEVICE == "cpu",
    )
    trainer = transformers.Seq2SeqTrainer(
        model, arguments, transformers.DataCollatorForSeq2Seq(tokenizer, model), rows, rows
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before
