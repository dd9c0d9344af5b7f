import math

import pytest

from peft_struct.errors import InputError
from peft_struct.metrics import METRICS, score, signatures


def one(key, predictions, references):
    return score([key], predictions, references)[key]


def test_bleu_of_a_worked_example():
    # 4 of 5 unigrams, 2 of 4 bigrams, 1 of 3 trigrams and 0 of 2 four-grams match; one is added to each.
    expected = 100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25 * math.exp(1 - 6 / 5)
    assert one("bleu", ["a b c x e"], ["a b c d e f"]) == pytest.approx(expected)


def test_bleu_pools_counts_and_clips_repeats():
    expected = 100 * (4 / 6 * 2 / 4 * 1 / 2 * 1 / 1) ** 0.25
    assert one("bleu", ["a a a", "x y"], ["a b", "x y"]) == pytest.approx(expected)


def test_bleu_of_nothing_is_zero():
    assert one("bleu", ["", " "], ["a b", "c"]) == 0


def test_smoothed_bleu_of_a_worked_example():
    # Unigrams are not smoothed, and both lengths gain one in the brevity penalty.
    first = (4 / 5 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25 * math.exp(1 - 7 / 6)
    assert one("smoothed_bleu", ["a b c x e", "no"], ["a b c d e f", "yes"]) == pytest.approx(100 * first / 2)


def test_smoothed_bleu_ignores_case_and_the_spacing_of_marks():
    assert one("smoothed_bleu", ["Return the user_id."], ["return the user _ id ."]) == pytest.approx(100)


def test_smoothed_bleu_leaves_an_empty_prediction_to_the_brevity_penalty():
    assert one("smoothed_bleu", [""], ["sum two numbers"]) == pytest.approx(100 * math.exp(-3))


def test_exact_match_strips_only_the_ends():
    assert one("exact_match", [" a b\n", "a  b", "A b", ""], ["a b"] * 4) == 25


@pytest.mark.parametrize("key", ["bleu", "smoothed_bleu", "exact_match"])
def test_perfect_predictions_score_100(key):
    texts = ["x", "return a + b ;"]
    assert one(key, texts, texts) == pytest.approx(100)


@pytest.mark.parametrize(
    ("key", "predictions", "references", "message"),
    [
        ("rouge", ["a"], ["a"], "unknown metric 'rouge'"),
        ("bleu", ["a"], ["a", "b"], "1 predictions but 2 references"),
        ("bleu", [], [], "at least one example"),
        ("bleu", [None], ["a"], "scores text, not NoneType"),
        ("f1", ["1"], [1], "scores class indices, not str"),
        ("accuracy", [-1], [1], "from -1 to 1"),
    ],
)
def test_what_cannot_be_scored_is_an_error(key, predictions, references, message):
    with pytest.raises(InputError, match=message):
        score([key], predictions, references)


def test_signatures_tell_different_computations_apart():
    assert set(signatures(METRICS, "java")) == set(METRICS)
    assert signatures(["bleu"])["bleu"] != signatures(["smoothed_bleu"])["smoothed_bleu"]
    assert signatures(["f1"]) != signatures(["f1"], num_labels=3)
