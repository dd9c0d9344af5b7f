import math

import numpy as np
import pytest

from peft_struct.errors import InputError
from peft_struct.metrics import paired_bootstrap, score


def right_on(count, rows=400):
    return [1] * count + [0] * (rows - count)


TRUTH = right_on(400)


def test_the_interval_is_that_of_the_paired_differences():
    # The methods differ on 40 of 400 rows, all one way, however many both get right.
    half_width = 1.96 * 100 * math.sqrt(0.1 * 0.9 / 400)
    result = paired_bootstrap("accuracy", [right_on(240)], [right_on(200)], TRUTH)
    assert result.difference == 10
    assert (result.low, result.high) == pytest.approx((10 - half_width, 10 + half_width), abs=0.4)
    assert 0 < result.p_value < 0.002


def test_equal_methods_do_not_differ():
    assert paired_bootstrap("f1", [right_on(133)] * 3, [right_on(133)], TRUTH) == (0, 0, 0, 1)


def test_seeds_that_disagree_widen_the_interval():
    theirs = [right_on(200)] * 3
    steady = paired_bootstrap("accuracy", [right_on(220)] * 3, theirs, TRUTH)
    erratic = paired_bootstrap("accuracy", [right_on(140), right_on(220), right_on(300)], theirs, TRUTH)
    assert steady.difference == erratic.difference == 5
    assert erratic.low < 0 < steady.low


def test_equally_good_methods_are_seldom_told_apart():
    trials = np.random.default_rng(0).integers(2, size=(40, 2, 200))
    results = [paired_bootstrap("accuracy", [ours], [theirs], [1] * 200) for ours, theirs in trials]
    assert sum(result.low > 0 or result.high < 0 for result in results) <= 5


@pytest.mark.parametrize("key", ["bleu", "smoothed_bleu", "exact_match"])
def test_the_difference_is_that_of_the_reported_scores_and_repeats(key):
    references = [f"return a + {n} ;" for n in range(30)]
    ours, theirs = references[:20] + ["return a ;"] * 10, references[:5] + ["return b ;"] * 25
    result = paired_bootstrap(key, [ours], [theirs], references)
    expected = score([key], ours, references)[key] - score([key], theirs, references)[key]
    assert result.difference == pytest.approx(expected)
    assert 0 < result.low < result.difference < result.high
    assert paired_bootstrap(key, [ours], [theirs], references) == result


def test_a_method_without_runs_is_refused():
    with pytest.raises(InputError, match="at least one run"):
        paired_bootstrap("accuracy", [], [TRUTH], TRUTH)
