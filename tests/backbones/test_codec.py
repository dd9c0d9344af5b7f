import pytest
import torch
from transformers import BartConfig

from peft_struct import InputError, load_backbone
from peft_struct.backbones.codec import Codec
from tests.tiny import FAMILIES, tiny_tokenizer


@pytest.fixture
def load(checkpoint):
    def load(name, task):
        model, tokenizer = load_backbone(checkpoint(name), task)
        return model, Codec(model.config, tokenizer, task)

    return load


@pytest.mark.parametrize(
    "name", ["t5", "plbart", "unixcoder", "codet5-small", "plbart-base", "unixcoder-base"]
)
def test_ids_equal_the_tokenizers_own(name, load):
    _, codec = load(name, "SEQ_2_SEQ_LM")
    source, target = 'return "</s>" + a;', "return a != b;"
    for length, cut in ((100, False), (7, True)):
        own = codec.tokenizer(source, text_target=source + target, max_length=length, truncation=True)
        assert codec.encode_source(source, length)[:2] == (own["input_ids"], cut)
        assert codec.encode_target(source + target, length)[:2] == (own["labels"], cut)
    assert codec.encode_source(source, 100, target).ids == codec.tokenizer(source, target)["input_ids"]
    assert codec.decode(torch.tensor([*codec.encode_target(target, 100).ids, -100])) == target


@pytest.mark.parametrize(
    ("left", "right", "kept"),
    [(50, 50, (5, 5)), (50, 2, (8, 2)), (2, 50, (2, 8)), (0, 50, (0, 10)), (4, 6, (4, 6)), (5, 6, (5, 5))],
)
def test_each_side_of_a_pair_gets_half_the_room_and_what_the_other_leaves(left, right, kept, load):
    _, codec = load("roberta", "SEQ_CLS")
    ids, cut, _ = codec.encode_source("@" * left, 14, "#" * right)
    assert codec.decode(ids) == "@" * kept[0] + "#" * kept[1]
    assert (len(ids), cut) == (14, left + right > 10)


@pytest.mark.parametrize("name", FAMILIES)
def test_pairs_hold_one_number_of_end_tokens(name, load):
    _, codec = load(name, "SEQ_CLS")
    sides = ["", "x", "</s>", "x </s> " * 40]
    rows = [codec.encode_source(left, 24, right).ids for left in sides for right in sides]
    assert len({row.count(codec.tokenizer.eos_token_id) for row in rows}) == 1
    assert codec.tokenizer.eos_token_id in rows[0]
    assert max(map(len, rows)) == 24


@pytest.mark.parametrize(("name", "limit"), [("plbart", 1024), ("roberta", 512), ("unixcoder", 512)])
def test_the_longest_source_and_target_fit_the_model(name, limit, load):
    model, codec = load(name, "SEQ_2_SEQ_LM")
    source, target = codec.encode_source("@" * 2000, 5000), codec.encode_target("@" * 2000, 5000)
    assert (codec.max_positions, len(source.ids), len(target.ids)) == (limit,) * 3
    assert source.cut and target.cut
    with torch.no_grad():
        assert model(input_ids=torch.tensor([source.ids]), labels=torch.tensor([target.ids])).loss.isfinite()


def test_limits_of_other_models(load):
    assert load("t5", "SEQ_2_SEQ_LM")[1].max_positions is None
    assert load("unixcoder", "SEQ_CLS")[1].max_positions == 1024
    with pytest.raises(InputError, match="no room"):
        load("unixcoder", "SEQ_CLS")[1].encode_source("x", 4)


def test_a_causal_target_follows_a_line_break_and_ends(load):
    _, codec = load("llama", "CAUSAL_LM")
    ids = codec.encode_source("a", 9).ids + codec.encode_target("b", 9).ids
    assert codec.tokenizer.decode(ids) == "a\nb</s>"


def test_can_write_forgives_white_space_only(load):
    _, lossy = load("plbart", "SEQ_2_SEQ_LM")
    assert lossy.can_write("if (a != b) {\r\n\treturn;\n}\n")
    assert not lossy.can_write('print("雪")')
    assert not lossy.can_write("x²")
    assert load("bart", "SEQ_2_SEQ_LM")[1].can_write('print("雪²</s>")')


def test_a_side_shared_by_many_pairs_is_tokenized_once(monkeypatch):
    tokenizer = tiny_tokenizer()
    codec = Codec(BartConfig(), tokenizer, "SEQ_CLS")
    codec.encode_source("int size();", 8, second="int count();")
    expected = tokenizer("int count();", "int size();")["input_ids"]
    monkeypatch.setattr(tokenizer, "encode", None)
    assert codec.encode_source("int count();", 64, second="int size();")[:2] == (expected, False)
