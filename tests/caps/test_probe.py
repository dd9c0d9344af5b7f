import json
import random

import pytest
import torch
from click.testing import CliRunner
from transformers import AutoModelForSeq2SeqLM

from caps_pretrain.cli import main
from caps_pretrain.probe.impact import impact, probe
from caps_pretrain.probe.pairs import related_pairs, unrelated_pair
from caps_pretrain.targets.program import Program
from peft_struct.analysis import LANGUAGES, parse
from peft_struct.errors import InputError
from tests.caps.samples import SUMS
from tests.tiny import save_tiny

CODE = """def f(a):
    for b in a:
        g(b)
    if a:
        h(1)
    else:
        h(2)
    try:
        h(3)
    except E:
        h(4)
    first(1, 2, 3, 4, 5, 6)
    second(1, 2, 3, 4, 5, 6)
"""


def pair_texts(code, language):
    tree = parse(code, language)
    return [(name, tree.text(one), tree.text(other)) for name, one, other in related_pairs(Program(tree))]


def test_the_three_relations():
    assert pair_texts(CODE, "python") == [
        ("for", "for", "g"),
        ("if-else", "if", "else"),
        ("try-except", "try", "except"),
    ]
    java = "void f() { if (a) g(); try { g(); } catch (E e) {} for (int i = 0; i < 2; i++) h(); }"
    assert pair_texts(java, "java") == [("try-except", "try", "catch"), ("for", "for", "h")]


@pytest.mark.parametrize("language", LANGUAGES)
def test_relations_in_every_language(language):
    loop, branch = pair_texts(SUMS[language], language)
    assert loop[2] == ("int" if language == "c" else "if")
    assert branch == ("if-else", "if", "else")


def test_a_control_pair_is_as_far_apart_and_unrelated():
    program = Program(parse("a = 1\nb = a\nif c:\n    d(1)\n", "python"))
    positions = {leaf: index for index, leaf in enumerate(program.tree.leaves)}
    pairs = {unrelated_pair(program, positions, 3, random.Random(seed)) for seed in range(30)}
    assert {positions[other] - positions[one] for one, other in pairs} == {3}
    assert {(program.tree.lines[one], program.tree.lines[other]) for one, other in pairs} == {(2, 3)}
    assert unrelated_pair(program, positions, 99, random.Random(0)) is None


def test_impact_is_equation_5(tmp_path):
    encoder = AutoModelForSeq2SeqLM.from_pretrained(save_tiny("bart", tmp_path, init_std=0.5)).get_encoder()
    once, twice = (
        encoder(torch.tensor([ids]))[0][0, 1] for ids in ([0, 4, 4, 12, 13, 2], [0, 4, 4, 12, 4, 2])
    )
    expected = ((once - twice).abs().sum().item(), (once - twice).square().sum().sqrt().item())
    assert expected[1] > 0.01
    assert impact(encoder, [0, 10, 11, 12, 13, 2], [1, 2], [4], mask=4) == pytest.approx(expected, rel=1e-3)


def test_larger_activations_raise_the_impact_but_not_its_ratio_to_the_control(tmp_path):
    plain, loud = (save_tiny("t5", tmp_path / name) for name in ("plain", "loud"))
    model = AutoModelForSeq2SeqLM.from_pretrained(loud)
    model.encoder.final_layer_norm.weight.data *= 4
    model.save_pretrained(loud)
    (tmp_path / "code.py").write_text(CODE)
    arguments = ["probe", str(plain), str(loud), "--data", str(tmp_path / "code.py")]
    results = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert [(each["relation"], each["pairs"]) for each in results[:4]] == [
        ("for", 1),
        ("if-else", 1),
        ("try-except", 1),
        ("overall", 3),
    ]
    for quiet, scaled in zip(results[:4], results[4:], strict=True):
        assert scaled["l1"] == pytest.approx(4 * quiet["l1"], rel=1e-3)
        assert scaled["ratio"] == pytest.approx(quiet["ratio"], rel=1e-3)
        assert quiet["l2"] != quiet["control_l2"]
    assert f"{results[0]['ratio']:.2f}" in CliRunner().invoke(main, arguments).stdout
    with pytest.raises(InputError, match="raise --max-length"):
        probe(plain, tmp_path / "code.py", max_length=10)
