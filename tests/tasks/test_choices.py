"""What `varmisuse:locate` may choose from, the bugs that it trains on, and its scores."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from rapidfuzz import fuzz

from peft_struct import InputError
from peft_struct.analysis import LANGUAGES
from peft_struct.data.choices import MAX_CHARS, Choices
from peft_struct.data.functions import strip_documentation
from peft_struct.data.pair_features import PAIR_FEATURES, pair_features
from peft_struct.data.scoped_functions import find_scoped_functions, place_as_written
from peft_struct.metrics import score
from peft_struct.tasks import load_task
from peft_struct.tasks.calibration import Calibration
from peft_struct.tasks.local_names import rename_variables
from tests.tasks.files import write, write_table

LOCATE = "varmisuse:locate"
# The last `a` could be the parameter b, the local c, or the field n if the language sees one.
FILES = {
    "java": "import p.B; class A { int f(int a, int b) { int c = B.g(b); return a; } int n; }",
    "c_sharp": "class A { int n; int F(int a, int b) { int c = Math.Abs(b); return a; } }",
    "c": "int n; int g(int); int f(int a, int b) { int c = g(b); return a; }",
    "go": 'package p\nimport "fmt"\nvar n int\nfunc f(a int, b int) int {\n\tc := fmt.G(b)\n\treturn a\n}',
    "javascript": 'import z from "z"; let n = 1; function f(a, b) { const c = console.g(b); return a; }',
    "python": "import os\nn = 1\nclass A:\n\tk = 2\n\tdef f(self, a, b):\n\t\tc = len(os.g(b))\n\t\treturn a",
    "ruby": "class A\n  def f(a, b)\n    c = g(b, @n)\n    a\n  end\nend",
    "php": "<?php $n = 1; function f($a, $b) { $c = g($b); return $a; }",
    "typescript": "enum E {} type T = 1; let n: T; function f(a: T, b: T) { const c = <T>g(b); return a; }",
    "cpp": "class A { int n; int f(int, int); }; int A::f(int a, int b) { T c(std::abs(b)); return a; }",
    "rust": 'use p::g; static n: u8 = 1; fn f(a: u8, b: u8) -> u8 { let c = format!("{b}"); return a; }',
}


def choices_in(code, language):
    [function] = find_scoped_functions(code, language)
    return Choices(strip_documentation(function.code, language), language, function.fields)


def offers(choices):
    return [
        (choices.names[use.own].text, {choices.names[each].text for each in use.others})
        for use in choices.uses
    ]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_choices_are_parameters_locals_and_fields(language):
    expected = {"php": ("$a", {"$b", "$c"}), "ruby": ("a", {"b", "c", "@n"})}.get(language, ("a", {*"bcn"}))
    choices = choices_in(FILES[language], language)
    assert offers(choices)[-1] == expected
    assert not {"c", "$c"} & offers(choices)[0][1]  # not while it is being computed


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_bug_is_one_of_the_buggy_functions_choices(language):
    clean, [function] = (
        choices_in(FILES[language], language),
        find_scoped_functions(FILES[language], language),
    )
    bugs = {clean.with_bug(random.Random(seed)) for seed in range(60)}
    assert len(bugs) > 2
    for code, (start, right) in bugs:
        buggy = Choices(code, language, function.fields)
        use, _ = buggy.find((start, right))
        wrong = buggy.names[buggy.uses[use].own].text
        assert code[:start] + right + code[start + len(wrong) :] == clean.code != code


def test_scopes_members_and_shadows():
    code = "class A { int n, m; void f(int n) { { int k = 1; } this.m = n; g(q); int z; } }"
    assert offers(choices_in(code, "java")) == [("n", {"m", "q"}), ("q", {"n", "m"})]
    code = "def f(a, b):\n    return [x for x in a]"
    assert offers(choices_in(code, "python")) == [("x", {"a", "b"}), ("a", {"b"})]


def test_a_field_that_reads_like_a_class_is_a_use():
    code = "class A { List Items; void F(List a) { Items.Add(1); Math.Abs(1); b.Items.Add(1); } }"
    assert offers(choices_in(code, "c_sharp"))[0] == ("Items", {"a", "b"})


def test_a_name_that_a_bug_would_remove_from_sight_is_not_replaced():
    choices = Choices("int f(int a) { return inherited; }", "java")
    assert offers(choices) == [("inherited", {"a"})]
    assert choices.with_bug(random.Random(0)) is None


def test_most_bugs_are_plausible():
    others = ", ".join(f"T{number} {name}" for number, name in enumerate("pqrstuvw"))
    code = f"void f(A width, A tall, B widths, C arg, {others}) {{ g(width, arg); }}"
    choices = Choices(code, "java")
    bugs = [choices.with_bug(random.Random(seed)) for seed in range(600)]
    wrong = Counter(text[start:].partition(",")[0] for text, (start, right) in bugs if right == "width")
    assert {name for name, _ in wrong.most_common(3)} == {"tall", "widths", "arg"}
    assert wrong["p"]


def test_a_function_past_the_limit_has_no_choices():
    assert not Choices("int f(int a, int b) { return a; }".ljust(MAX_CHARS + 1), "java").uses


def test_the_rule_prefers_an_unread_parameter():
    code = "int f(String s, int w, int h) { return s.size() + w * w; }"
    assert Choices(code, "java").by_rule() == (code.index("w *"), "h", True)


def test_a_place_is_found_again_past_comments_docstrings_and_wide_characters():
    code = (
        'def f(a, b):  # é a\r\n    """b\r\n    b"""\r\n\r\n    def g():\r\n        "é"\r\n    return "é", b'
    )
    stripped = strip_documentation(code.replace("\r\n", "\n"), "python")
    assert place_as_written(code, "python", stripped, len(stripped) - 1) == (6, 16)


def project(folder, files=12, prefix=""):
    for number in range(files):
        body = (
            f"int f{prefix}{number}(int left, int right) {{ /* é */ return left * {number} + right + size; }}"
        )
        write(folder / f"A{number}.java", f"class A {{ int size; long idle; {body} }}")
    return folder


def test_a_folder_gives_twins_with_their_fields_split_by_file(tmp_path):
    data = load_task(LOCATE, project(tmp_path))
    assert [len(rows) for rows in data.splits.values()] == [20, 2, 2]
    clean, buggy = data.train[:2]
    assert (clean.target, clean.fields, buggy.fields) == ((), *["idle\tlong\nsize\tint"] * 2)
    assert clean.source.startswith(buggy.target[1], buggy.target[0])
    assert data.hashes == load_task(LOCATE, tmp_path).hashes
    redrawn = [data.task.behaviour.redrawn(data.task, data.train, 1, str(draw)) for draw in (0, 0, *range(9))]
    assert redrawn[0] == redrawn[1]
    assert len({*redrawn}) > 3
    renamed = rename_variables(data.task, buggy)
    assert "left" not in renamed.source
    assert Choices(renamed.source, "java", renamed.fields).find(renamed.target)


def test_real_fixes_all_join_training_and_keep_their_bug(tmp_path):
    folder, buggy = project(tmp_path / "code"), "int g(int a, int b) {\r\n  // a\r\n  return a + a;\r\n}"
    held_out = load_task(LOCATE, folder).test
    rows = [
        {"Buggy": buggy, "fixed": buggy.replace("+ a", "+b")},
        {"Buggy": buggy, "fixed": buggy.replace("+ a", "- a")},
        {"Buggy": held_out[1].source, "fixed": held_out[0].source},
    ]
    placed = [{"buggy": buggy, "start": float(buggy.rindex("a")), "wrong": "a", "right": "b"}]
    for name, table in (("pairs.csv", rows), ("placed.jsonl", placed)):
        write_table(tmp_path / name, table)
        data = load_task(LOCATE, folder, limit=4, fixes=tmp_path / name)
        assert f"Added 1 of {len(table)} real fixes" in data.notes[-1]
        assert data.train[4].source == "int g(int a, int b) {\n  return a + b;\n}"
        assert data.task.behaviour.redrawn(data.task, data.train, 5, "0").target == (35, "b")
        assert data.hashes["train"] != load_task(LOCATE, folder, limit=4).hashes["train"]


@pytest.mark.parametrize(
    ("task", "row", "message"),
    [
        (LOCATE, {"source": "x"}, "need the columns buggy and fixed"),
        (LOCATE, {"buggy": "f(a)", "start": 1, "wrong": "a", "right": "b"}, "line 1: 'a' does not stand at"),
        (LOCATE, {"buggy": "f(a)", "fixed": "g(a)"}, "no row replaces one use"),
        ("varmisuse", {"buggy": "f(a)", "fixed": "f(b)"}, "--fixes is for"),
    ],
)
def test_bad_fixes(tmp_path, task, row, message):
    write(tmp_path / "fixes.jsonl", json.dumps(row))
    with pytest.raises(InputError, match=message):
        load_task(task, project(tmp_path / "code"), fixes=tmp_path / "fixes.jsonl")


def test_the_metrics():
    references = [(), (), (), (), *[(5, "a")] * 5]
    predictions = [
        (1, "a", True),
        (1, "a", False),
        (),
        (),
        [5, "a", True],
        (5, "a", False),
        (5, "b", True),
        (5, "c", True),
        (),
    ]
    expected = {"joint": 40, "localization": 80, "repair": 40, "reported": 20, "false_alarms": 25}
    assert score(expected, predictions, references) == expected


def test_calibration_corrects_overconfidence_and_keeps_its_false_alarms():
    generator = np.random.default_rng(0)
    odds = generator.normal(size=(2, 20_000))
    is_right = generator.random(odds.shape) < 1 / (1 + np.exp(-odds))
    chances = 1 / (1 + np.exp(-3 * odds - 1))
    fitted = Calibration.fit(chances[0], is_right[0], ~is_right[0])
    assert (fitted.slope, fitted.intercept) == pytest.approx((1 / 3, -1 / 3), abs=0.04)
    alarms = np.mean([fitted.probability(each) > fitted.threshold for each in chances[1][~is_right[1]]])
    assert alarms == pytest.approx(0.01, abs=0.004)


@pytest.mark.parametrize(
    ("language", "code", "last"),
    [
        ("javascript", "function f({w, h}) { g({w, h}); return w; }", ("w", {"h"})),
        ("javascript", "app.get('/', (w, h) => { return x => w; });", ("w", {"h", "x"})),
        ("javascript", "(function () { var n = 1; function f(w) { return w; } })();", ("w", {"n"})),
        ("ruby", "def f(w:, h:)\n  g(h:)\n  w\nend", ("w", {"h"})),
        ("ruby", "LO = 1\nHI = 2\ndef f(a)\n  a.clamp(LO, LO)\nend", ("LO", {"a", "HI"})),
        ("c_sharp", "class A { object F(int w, int h) { g(w); return new { w, h }; } }", ("w", {"h"})),
        ("c_sharp", "class A { int w, h; int Area => w * w; }", ("w", {"h", "Area"})),
        ("go", "package p\nvar f = func(w, h int) int { return w }", ("w", {"h", "f"})),
        ("python", "def f():\n    match g():\n        case [w, h]:\n            return w", ("w", {"h"})),
        ("java", "class A { int n; static int k; static void f(int a) { java.a.B.g(a); } }", ("a", {"k"})),
        ("java", "class A { int n; void f(int a) { g(a); for (int n = 0;;); } }", ("a", {"n"})),
    ],
)
def test_other_ways_to_write_a_variable_or_a_function(language, code, last):
    assert offers(choices_in(code, language))[-1] == last


def test_of_many_fields_the_nearest_are_offered():
    lines = [f"v{number} = 0" for number in range(200)]
    [function] = find_scoped_functions("\n".join([*lines, "def f(a): return a"]), "python")
    assert function.fields.split()[::2] == [f"v{number}" for number in range(199, 135, -1)]


def plain_fit(choices, use, name, function):
    """What `pair_features` says of one name in one place, token by token."""
    tree = choices.tree
    tokens, at = dict(enumerate(map(tree.text, tree.leaves))), tree.leaves.index(use.leaf)
    identifiers = [leaf for leaf in tree.leaves if tree.kinds[leaf] == "identifier"]
    words = dict(enumerate(map(tree.text, identifiers), -identifiers.index(use.leaf)))
    gaps = [tree.leaves.index(leaf) - at for leaf in name.leaves if leaf != use.leaf]
    around = [function, *(words.get(step, "") for step in (-1, -2, 1))]
    return [
        *(fuzz.ratio(word.lower(), name.text.lower()) / 100 for word in around),
        *(max([1 / np.log2(1 + gap * side) for gap in gaps if gap * side > 0] or [0]) for side in (-1, 1)),
        *(any(abs(gap) <= reach for gap in gaps) for reach in (4, 12)),
        *(
            any(all(tokens.get(at + gap + step) == tokens.get(at + step) for step in steps) for gap in gaps)
            for steps in ((1,), (1, 2), (-1,), (-1, -2))
        ),
    ]


@pytest.mark.parametrize(
    ("language", "code", "function"),
    [
        ("java", "@A int getSize(int a, List b) { g(a, b.x(), b.x(), b.y); return size + a; }", "getSize"),
        ("python", "def fit(a, width):\n    g(width=a, k=a)\n    c = [a, width]\n    return c", "fit"),
        ("c", "int *top(int a, int b) { a = a + b; return g(a, size); }", "top"),
        ("javascript", "(a, b) => a + b", ""),
    ],
)
def test_each_choice_has_the_features_of_its_repair_and_of_the_name_found(language, code, function):
    choices = Choices(code, language, "size\tint\nunused\t")
    wanted = [
        [each for at in (other, use.own) for each in plain_fit(choices, use, choices.names[at], function)]
        for use in choices.uses
        for other in use.others
    ]
    assert wanted
    np.testing.assert_allclose(pair_features(choices)[:, 5:], wanted, atol=1e-6)
    assert pair_features(Choices("", language)).shape == (0, PAIR_FEATURES)


def test_rounding_does_not_report_the_function_that_set_the_threshold():
    fitted = Calibration.fit([0.1, 0.2, 0.8, 0.9], [False, False, True, True], [True, True, False, False])
    assert fitted.probability(0.2 + 1e-6) < fitted.threshold < fitted.probability(0.21)
