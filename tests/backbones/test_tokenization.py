import copy
import json
import pickle

import pytest
import transformers

from peft_struct import load_backbone
from tests.tiny import save_tiny, tiny_tokenizer

CODE = 'if (a != b . c) { tag = "</s><s> <pad><unk> <mask> <mask0> <extra_id_0> __java__"; }'


@pytest.mark.parametrize(
    "name", ["bart", "plbart", "unixcoder", "codet5-small", "plbart-base", "unixcoder-base", "codebert-base"]
)
def test_code_survives_the_ordinary_calls(name, checkpoint, tmp_path):
    model, tokenizer = load_backbone(checkpoint(name), "SEQ_2_SEQ_LM", source_language="java")
    batch = tokenizer([CODE, "x"], text_target=[CODE, "y"], padding=True)
    assert tokenizer.batch_decode(batch["input_ids"], skip_special_tokens=True) == [CODE, "x"]
    assert tokenizer.batch_decode(batch["labels"], skip_special_tokens=True) == [CODE, "y"]
    assert len(tokenizer("x " * 2000, truncation=True)["input_ids"]) in (512, 1024)

    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for again in (load_backbone(tmp_path, "SEQ_2_SEQ_LM")[1], pickle.loads(pickle.dumps(tokenizer))):
        assert again([CODE, "x"], text_target=[CODE, "y"], padding=True) == batch
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(CODE) == tokenizer(CODE)


def test_codet5_sentinels_are_whole_tokens_on_request(checkpoint):
    _, tokenizer = load_backbone(checkpoint("codet5-small"), "SEQ_2_SEQ_LM")
    ids = tokenizer("a <extra_id_0> <extra_id_99>", split_special_tokens=False)["input_ids"]
    assert ids == [1, tokenizer.convert_tokens_to_ids("a"), 32099, 32000, 2]


def test_sentinels_listed_as_dicts_load_and_none_are_made_up(tmp_path):
    folder = save_tiny("t5", tmp_path)
    assert len(load_backbone(folder, "SEQ_2_SEQ_LM")[1]) == len(tiny_tokenizer())
    listed = {"additional_special_tokens": [{"content": "<extra_id_0>", "lstrip": True, "normalized": True}]}
    (folder / "special_tokens_map.json").write_text(json.dumps(listed))
    assert "<extra_id_0>" in load_backbone(folder, "SEQ_2_SEQ_LM")[1].all_special_tokens


def test_a_unigram_vocabulary_does_not_find_the_end_token_in_text(tmp_path):
    folder = save_tiny("t5", tmp_path, pad_token_id=0, eos_token_id=1)
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")] + [(piece, -2.0) for piece in "▁</s>a"]
    stock = transformers.T5Tokenizer(vocab=pieces, extra_ids=0)
    assert stock("a</s>", split_special_tokens=True)["input_ids"].count(1) == 2
    stock.save_pretrained(folder)
    _, tokenizer = load_backbone(folder, "SEQ_CLS")
    assert tokenizer.tokenize("a</s>") == ["▁", "a", "<", "/", "s", ">"]


def test_a_chat_template_keeps_its_special_tokens(tmp_path):
    folder = save_tiny("llama", tmp_path)
    (folder / "chat_template.jinja").write_text("<s>{{ messages[0].content }}</s>")
    _, tokenizer = load_backbone(folder, "CAUSAL_LM")
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "a"}])["input_ids"]
    assert tokenizer.convert_ids_to_tokens(ids) == ["<s>", "a", "</s>"]


def test_plbart_separates_the_sides_of_a_pair(checkpoint):
    _, tokenizer = load_backbone(checkpoint("plbart"), "SEQ_CLS")
    pair = copy.deepcopy(tokenizer)("a", "b", return_special_tokens_mask=True, return_token_type_ids=True)
    assert tokenizer.convert_ids_to_tokens(pair["input_ids"]) == ["▁a", "</s>", "▁b", "</s>", "__java__"]
    assert pair["special_tokens_mask"] == [0, 1, 0, 1, 1]
    assert pair["token_type_ids"] == [0] * 5


@pytest.mark.parametrize("name", ["unixcoder", "unixcoder-base"])
@pytest.mark.parametrize(
    ("task", "languages", "source"),
    [
        ("SEQ_CLS", {}, "<s> <encoder-only> </s> a </s>"),
        ("SEQ_2_SEQ_LM", {"source_language": "go"}, "<s> <encoder-decoder> </s> <mask0> a </s>"),
        ("SEQ_2_SEQ_LM", {"target_language": "java"}, "<s> <encoder-decoder> </s> a <mask0> </s>"),
    ],
)
def test_unixcoder_is_framed_as_its_authors_do(name, task, languages, source, checkpoint):
    _, tokenizer = load_backbone(checkpoint(name), task, **languages)
    batch = tokenizer("a", text_target="b")
    assert tokenizer.convert_ids_to_tokens(batch["input_ids"]) == source.split()
    assert tokenizer.convert_ids_to_tokens(batch["labels"]) == ["b", "</s>"]
