import math
import re

import pytest

from peft_struct.analysis import LANGUAGES
from peft_struct.errors import InputError
from peft_struct.metrics import paired_bootstrap, score, signatures
from peft_struct.metrics.codebleu import PARTS

# In each, c is computed from a and b, and then returned.
FUNCTIONS = {
    "python": "def f ( a , b ) :\n    c = a + b\n    return c",
    "java": "int f ( int a , int b ) { int c = a + b ; return c ; }",
    "c": "int f ( int a , int b ) { int c = a + b ; return c ; }",
    "c_sharp": "public int F ( int a , int b ) { int c = a + b ; return c ; }",
    "go": "func f ( a int , b int ) int { c := a + b ; return c }",
    "javascript": "function f ( a , b ) { let c = a + b ; return c ; }",
    "php": "function f ( $a , $b ) { $c = $a + $b ; return $c ; }",
    "ruby": "def f( a , b )\n  c = a + b\n  return c\nend",
    "typescript": "function f ( a : number , b : number ) { let c = a + b ; return c ; }",
    "cpp": "int f ( int a , int & b ) { auto c = a + b ; return c ; }",
    "rust": "fn f ( a : u8 , b : u8 ) -> u8 { let c = a + b ; return c ; }",
}


def codebleu(prediction, reference, language="java"):
    return score(["codebleu"], [prediction], [reference], language=language)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_perfect_prediction_scores_100_in_every_part(language):
    code = FUNCTIONS[language]
    assert codebleu(code, code, language) == dict.fromkeys(["codebleu", *PARTS], 100)


@pytest.mark.parametrize("language", LANGUAGES)
def test_renaming_costs_only_ngrams(language):
    code = FUNCTIONS[language]
    scores = codebleu(re.sub(r"\ba\b", "z", code), code, language)
    assert scores["codebleu_syntax"] == scores["codebleu_data_flow"] == 100
    assert max(scores["codebleu_ngram"], scores["codebleu_weighted_ngram"]) < 90
    assert scores["codebleu"] == pytest.approx(sum(scores[part] for part in PARTS) / 4)


@pytest.mark.parametrize("language", LANGUAGES)
def test_returning_the_wrong_variable_costs_data_flow_but_not_syntax(language):
    code = FUNCTIONS[language]
    scores = codebleu(re.sub(r"(return \$?)c", r"\1a", code), code, language)
    assert scores["codebleu_syntax"] == 100
    # Of six occurrences (a, b; c, a, b; c), only the last is missed.
    assert scores["codebleu_data_flow"] == pytest.approx(100 * 5 / 6)


def test_repeated_fields_are_data_flow():
    reference = "void f ( ) { this . n ++ ; g ( this . n ) ; }"
    assert codebleu(reference.replace("n ++", "m ++"), reference)["codebleu_data_flow"] < 100


def test_syntax_is_the_share_of_the_references_subtrees():
    # The reference has a program, two statements, a call and its arguments; only `return` is matched.
    assert codebleu("return 2 ;", "g ( ) ; return 1 ;")["codebleu_syntax"] == pytest.approx(100 / 5)


def test_ngram_parts_of_a_worked_example():
    scores = codebleu("return a + b", "return a + c ;")
    assert scores["codebleu_ngram"] == pytest.approx(
        100 * (3 / 4 * 2 / 3 * 1 / 2 * 0.1) ** 0.25 * math.exp(1 - 5 / 4)
    )
    assert scores["codebleu_weighted_ngram"] == pytest.approx(
        100 * (1.4 / 1.8 * 2 / 4 * 1 / 3 * 0.1 / 2) ** 0.25
    )


def test_comments_are_no_part_of_syntax_or_data_flow():
    scores = codebleu(FUNCTIONS["java"].replace("{", "{ /* add */"), FUNCTIONS["java"])
    assert scores["codebleu_syntax"] == scores["codebleu_data_flow"] == 100


def test_without_data_flow_the_other_three_parts_are_averaged():
    assert codebleu("f();", "f();") == dict.fromkeys(["codebleu", *list(PARTS)[:3]], 100)
    scores = codebleu("g ( 1 ) ;", "f ( 1 ) ;")
    assert scores.pop("codebleu") == pytest.approx(sum(scores.values()) / 3)


def test_an_empty_prediction_scores_0_and_a_broken_one_something():
    code = FUNCTIONS["java"]
    assert set(codebleu("", code).values()) == {0}
    assert all(0 < part < 100 for part in codebleu(code.removesuffix("return c ; }"), code).values())


def test_codebleu_can_be_bootstrapped():
    references = [FUNCTIONS["java"], "f ( ) ;"] * 2
    worse = [code.replace("return c", "return a").replace("f", "g") for code in references]
    result = paired_bootstrap("codebleu", [references], [worse], references, language="java")
    assert result.difference == pytest.approx(
        100 - score(["codebleu"], worse, references, language="java")["codebleu"]
    )
    assert 0 < result.low <= result.difference <= result.high


def test_the_signature_names_the_language():
    assert "language:c_sharp" in signatures(["codebleu"], "C#")["codebleu"]


@pytest.mark.parametrize(
    ("prediction", "reference", "language", "message"),
    [
        ("a", "a", None, "needs the language"),
        ("a", "a", "cobol", "cobol"),
        ("a", " ", "java", "every reference is empty"),
        ("\ud800", "a", "java", "prediction 1"),
    ],
)
def test_what_cannot_be_computed_is_an_error(prediction, reference, language, message):
    with pytest.raises(InputError, match=message):
        codebleu(prediction, reference, language)
