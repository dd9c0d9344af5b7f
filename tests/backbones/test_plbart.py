import pytest

from peft_struct import GraphCollator, load_backbone
from peft_struct.backbones.codec import Codec
from tests.tiny import save_skeleton, save_tiny

TASK = "SEQ_2_SEQ_LM"


def test_a_multilingual_checkpoint_has_a_token_for_each_language(assets, tmp_path):
    folder = save_skeleton(assets, "plbart-base", tmp_path / "multi", vocab_size=50_008)
    tokens = {}
    for language in ("java", "python", "javascript", "php", "ruby", "go"):
        model, tokenizer = load_backbone(folder, TASK, source_language=language)
        tokens[language] = tokenizer("x")["input_ids"][-1]
    assert list(tokens.values()) == [50_001, 50_002, 50_004, 50_005, 50_006, 50_007]
    assert Codec(model.config, tokenizer, TASK).decode([*tokenizer("x")["input_ids"], 50_006]) == "x"
    assert load_backbone(folder, TASK, source_language="go", language_codes="base")[1].src_lang == "__java__"


def test_a_checkpoint_tuned_without_language_tokens_gets_none_even_when_saved_again(tmp_path):
    folder = save_tiny("plbart", tmp_path / "plbart-java-cs")
    for _ in range(2):
        model, tokenizer = load_backbone(folder, TASK, source_language="java", target_language="c#")
        batch = tokenizer("x", text_target="y", return_tensors="pt")
        assert batch["input_ids"][0, -1] == batch["labels"][0, -1] == tokenizer.eos_token_id
        start = model.prepare_decoder_input_ids_from_labels(batch["labels"])[0, 0]
        assert start == model.generation_config.decoder_start_token_id == tokenizer.eos_token_id
        folder = tmp_path / "tuned"
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("name", ["plbart", "plbart-base"])
def test_an_added_token_is_one_id(checkpoint, name, tmp_path):
    model, tokenizer = load_backbone(checkpoint(name), TASK)
    size, plain = len(tokenizer), tokenizer("a;b")["input_ids"]
    assert tokenizer.add_tokens(["<BUG_AT>", ";"]) == 1
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, load_backbone(tmp_path, TASK)[1]):
        assert each("<BUG_AT>", add_special_tokens=False)["input_ids"] == [size]
        assert each("a;b")["input_ids"] == plain
        ids = GraphCollator(each, "java", cache=False)(['f("é </s>"); <BUG_AT> g();'])["input_ids"][
            0
        ].tolist()
        assert (ids.count(size), ids.count(each.eos_token_id)) == (1, 1)


@pytest.mark.parametrize(
    ("language", "code", "writable"),
    [
        ("python", "def f(a):\n    if a:\n        return a\n    return 0", False),
        (None, "def f(a):\n    if a:\n        return a\n    return 0", False),
        ("python", "def f(a):\n    return a", True),
        ("ruby", "def f(a)\n  g a\n  h\nend", False),
        ("go", "func f() {\n\ta()\n\tb()\n}", False),
        ("java", "int f() { // one\n  return 1;\n}", False),
        ("java", "int f() {\n  return 1;\n}", True),
        (None, "Add up the\nitems of a list.", True),
    ],
)
def test_a_target_whose_white_space_is_syntax_cannot_be_written(checkpoint, language, code, writable):
    model, tokenizer = load_backbone(checkpoint("plbart"), TASK)
    assert Codec(model.config, tokenizer, TASK).can_write(code, language) == writable
