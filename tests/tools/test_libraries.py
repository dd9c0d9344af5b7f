"""Our methods under trl, sentence-transformers and transformers' pipelines."""

import datasets
import numpy as np
import pytest
import torch
import transformers
from peft import get_peft_model

from peft_struct import (
    GraphCollator,
    InputError,
    PassTuningConfig,
    initialize_prefix,
    load_backbone,
    plus_config,
    with_graphs,
)
from tests.methods.models import disturb, trainable
from tests.tiny import save_tiny

NAMES = ["size", "count", "total", "value"]
CODE = [
    f"def {name}(items):\n    result = items{'[0]' * number}\n    return result"
    for number, name in enumerate(NAMES)
]
TRAINING = {"max_steps": 3, "learning_rate": 0.01, "report_to": [], "use_cpu": True, "disable_tqdm": True}


def config_of(form, model, task):
    if form == "input":
        return plus_config(model, task, language="python", gnn_width=16)
    return PassTuningConfig(task_type=task, num_virtual_tokens=4, gnn_width=16)


@pytest.mark.parametrize("form", ["input", "exemplar"])
def test_trl_trains_on_conversations_with_the_loss_of_our_own_batches(form, tmp_path):
    trl = pytest.importorskip("trl")
    folder = save_tiny("chat", tmp_path / "backbone")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    rows = datasets.Dataset.from_list(
        [
            {
                "prompt": [{"role": "user", "content": code}],
                "completion": [{"role": "assistant", "content": name}],
            }
            for code, name in zip(CODE, NAMES, strict=True)
        ]
    )
    arguments = trl.SFTConfig(tmp_path / "out", bf16=False, **TRAINING)
    trainer = trl.SFTTrainer(
        base, arguments, train_dataset=rows, eval_dataset=rows, peft_config=config_of(form, base, "CAUSAL_LM")
    )
    before = trainer.evaluate()["eval_loss"]
    start = {name: each.clone() for name, each in trainable(trainer.model).items()}
    trainer.train()
    after = trainer.evaluate()["eval_loss"]
    assert after < before
    assert all(not torch.equal(each, start[name]) for name, each in trainable(trainer.model).items())

    tokenizer = trainer.processing_class
    graphs = GraphCollator(tokenizer, "python", task_type="CAUSAL_LM", chat_template=True)(
        [{"source": each, "target": "x"} for each in CODE]
    )
    batch = trainer.data_collator(list(trainer.eval_dataset))
    batch |= {"code_graph": graphs["code_graph"]} if form == "input" else {}
    assert trainer.model.eval()(**batch).loss.item() == pytest.approx(after, abs=1e-5)

    trainer.save_model(tmp_path / "adapter")
    messages, steps = rows[0]["prompt"], {"max_new_tokens": 6, "do_sample": False}
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    [found] = transformers.pipeline("text-generation", str(tmp_path / "adapter"), device="cpu")(
        messages, return_tensors=True, **steps
    )
    assert found["generated_token_ids"] == trainer.model.generate(**prompt, **steps)[0].tolist()


@pytest.mark.parametrize("form", ["input", "exemplar"])
def test_a_classifying_pipeline_loads_the_folder(form, tmp_path):
    folder = tmp_path / "backbone"
    base, tokenizer = load_backbone(save_tiny("roberta", folder), "SEQ_CLS")
    model = disturb(get_peft_model(base, config_of(form, base, "SEQ_CLS"))).eval()
    model.save_pretrained(tmp_path / "adapter")
    batch = (
        GraphCollator(tokenizer, "python")(CODE)
        if form == "input"
        else tokenizer(CODE, padding=True, return_tensors="pt")
    )
    found = transformers.pipeline("text-classification", str(tmp_path / "adapter"), device="cpu")(
        CODE, batch_size=2
    )
    assert [each["score"] for each in found] == pytest.approx(
        model(**batch).logits.softmax(1).amax(1).tolist(), abs=1e-5
    )
    card = (tmp_path / "adapter" / "README.md").read_text()
    assert "More Information Needed" not in card and "gnn_width: 16" in card and "SEQ_CLS" in card


def lossy_encoder(folder):
    """Like MiniLM, whose tokenizer keeps neither case nor white space."""
    save_tiny("roberta", folder)
    words = [
        "[UNK]",
        "[PAD]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *NAMES,
        *["def", "items", "result", "return", "the", "(", ")", "[", "]", ":", "=", "0"],
    ]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("form", ["input", "exemplar", "texts"])
def test_sentence_transformers_trains_saves_loads_and_encodes(form, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    folder = (
        lossy_encoder(tmp_path / "base") if form == "texts" else save_tiny("unixcoder", tmp_path / "base")
    )
    model = library.SentenceTransformer(str(folder), device="cpu")
    untuned, base, task = model.encode(CODE), model.transformers_model, "FEATURE_EXTRACTION"
    model.add_adapter(
        plus_config(base, task, gnn_width=16) if form == "texts" else config_of(form, base, task)
    )
    prepare = (lambda each: with_graphs(each, "python")) if form == "texts" else lambda each: each
    if form == "exemplar":
        initialize_prefix(base, model.tokenizer, CODE, language="python")
    queries = [f"the {name}" for name in NAMES]
    rows = datasets.Dataset.from_dict({"query": queries, "code": CODE, "other": CODE[1:] + CODE[:1]})

    def train(**settings):
        arguments = library.SentenceTransformerTrainingArguments(tmp_path / "out", **TRAINING, **settings)
        library.SentenceTransformerTrainer(
            prepare(model), arguments, rows, loss=MultipleNegativesRankingLoss(model)
        ).train()

    if form == "texts":
        with pytest.raises(InputError, match="router_mapping"):
            train()
    start = {name: each.clone() for name, each in trainable(model).items()}
    train(router_mapping={"query": "query", "code": "document", "other": "document"})
    assert all(
        "peft_struct" in name and not torch.equal(each, start[name])
        for name, each in trainable(model).items()
    )
    tuned = model.encode(CODE)
    assert not np.allclose(tuned, untuned, atol=1e-3)
    assert np.allclose(model.encode(CODE, batch_size=1), tuned, atol=1e-5)
    model.save(str(tmp_path / "saved"))
    again = library.SentenceTransformer(str(tmp_path / "saved"), device="cpu")
    if form == "texts":
        with pytest.raises(InputError, match="with_graphs"):
            again.encode(CODE)
    assert np.array_equal(prepare(again).encode(CODE), tuned)
    assert np.array_equal(again.encode_query(queries), model.encode_query(queries))
    if form == "texts":
        model.max_seq_length = 12
        expected = GraphCollator(model.tokenizer, "python")(CODE)
        assert torch.equal(model.preprocess(CODE)["code_graph"], expected["code_graph"])
        assert model.preprocess(CODE, task="query")["code_graph"].shape == (4, 1, 4)
        assert model.encode(CODE, prompt="the items: ").shape == tuned.shape
