import pytest
import transformers

from peft_struct.analysis import parse
from peft_struct.errors import InputError
from peft_struct.graph.alignment import align
from tests.tiny import save_tiny, tiny_tokenizer

AWKWARD = (
    "\r\n\r\n  def größe(x):  # ünï ½\r\n"
    '\tname = "雪𓀀𓀀 ½ ﬁ" +   "</s>"\r\n'
    "\r\n"
    "\treturn [name,\r\n\t\t\tx, 'end']\r\n"
)


@pytest.fixture(scope="module", params=["byte-level", "plbart", "unigram", "plbart-base", "codebert-base"])
def tokenizer(request, tmp_path_factory):
    if request.param == "byte-level":
        return tiny_tokenizer()
    if request.param == "unigram":
        pieces = ["<pad>", "</s>", "<unk>", "▁", "▁x", "▁name", ");", *map(chr, range(33, 127))]
        return transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    if request.param == "plbart":
        return transformers.AutoTokenizer.from_pretrained(
            save_tiny("plbart", tmp_path_factory.mktemp("plbart"))
        )
    assets = request.getfixturevalue("assets")
    return transformers.AutoTokenizer.from_pretrained(assets / "checkpoints" / request.param)


def spell(code, language, tokenizer):
    """Each token with the text of the leaves under it."""
    tree = parse(code, language)
    alignment = align(tree, tokenizer)
    pieces = tokenizer.convert_ids_to_tokens(alignment.token_ids)
    return [
        (piece, [tree.text(leaf) for leaf in leaves])
        for piece, leaves in zip(pieces, alignment.leaves, strict=True)
    ]


def test_ids_are_the_tokenizers_and_every_leaf_is_covered_in_order(tokenizer):
    tree = parse(AWKWARD, "python")
    alignment = align(tree, tokenizer)
    assert alignment.token_ids == tokenizer.encode(
        AWKWARD, add_special_tokens=False, split_special_tokens=True
    )
    covered = [leaf for leaves in alignment.leaves for leaf in leaves]
    assert covered == sorted(covered)
    assert set(covered) == set(tree.leaves)


def test_the_tokens_of_a_leaf_spell_it_and_each_is_needed(tokenizer):
    tree = parse(AWKWARD, "python")
    alignment = align(tree, tokenizer)
    plain = [leaf for leaf in tree.leaves if tree.text(leaf).isascii()]
    assert len(plain) > 15
    for leaf in plain:
        ids = [
            token
            for token, leaves in zip(alignment.token_ids, alignment.leaves, strict=True)
            if leaf in leaves
        ]
        assert tree.text(leaf) in tokenizer.decode(ids)
        if len(ids) > 1:
            assert tree.text(leaf) not in tokenizer.decode(ids[1:])
            assert tree.text(leaf) not in tokenizer.decode(ids[:-1])


def test_comments_and_layout_cover_nothing(tokenizer):
    code = "// one\r\n\r\n   /* zwei ½ 雪 */\t"
    spelled = spell(code, "java", tokenizer)
    assert len(spelled) > 3
    assert not any(leaves for _, leaves in spelled)
    assert spell("", "java", tokenizer) == []


def test_a_subword_may_cover_several_leaves_and_a_character_several_tokens():
    assert spell('f("é ");', "java", tiny_tokenizer()) == [
        ("f", ["f"]),
        ('("', ["(", '"']),
        ("Ã", ["é "]),
        ("©", ["é "]),
        ("Ġ", ["é "]),
        ('");', ['"', ")", ";"]),
    ]


def test_plbart_aligns_through_normalisation_and_unknown_characters(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tiny("plbart", tmp_path))
    assert spell('  f("雪雪½");\r\n\t\tx', "java", tokenizer) == [
        ("▁f", ["f"]),
        ('("', ["(", '"']),
        ("<unk>", ["雪雪½"]),
        ("1", ["雪雪½"]),
        ("<unk>", ["雪雪½"]),
        ("2", ["雪雪½"]),
        ('"', ['"']),
        (");", [")", ";"]),
        ("▁", []),
        ("x", ["x"]),
    ]


def test_a_tokenizer_without_offsets_is_refused():
    with pytest.raises(InputError, match="ByT5Tokenizer cannot tell"):
        align(parse("x = 1", "python"), transformers.ByT5Tokenizer())
