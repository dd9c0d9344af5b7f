import numpy as np
import pytest

from peft_struct.errors import InputError
from peft_struct.metrics import METRICS, score
from peft_struct.metrics.base import Target

KEYS = ["accuracy", "precision", "recall", "f1"]


def test_class_1_is_the_positive_one_of_two():
    scores = score(KEYS, [1, 1, 0, 0, 0], [1, 0, 1, 1, 0])
    assert scores == pytest.approx({"accuracy": 40, "precision": 50, "recall": 100 / 3, "f1": 40})


def test_no_positive_example_scores_zero():
    assert score(KEYS, [0, 0], [0, 0]) == {"accuracy": 100, "precision": 0, "recall": 0, "f1": 0}


def test_more_classes_are_macro_averaged():
    assert score(["recall"], [0, 0, 1, 0], [0, 0, 1, 2])["recall"] == pytest.approx(200 / 3)


def test_the_number_of_classes_decides_the_average_even_if_one_never_occurs():
    assert score(["recall"], [0, 0, 0], [0, 0, 1])["recall"] == 0
    assert score(["recall"], [0, 0, 0], [0, 0, 1], num_labels=3)["recall"] == 50
    with pytest.raises(InputError, match="from 0 to 1, but these from 0 to 2"):
        score(["recall"], [2], [0], num_labels=2)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_the_bootstrap_resamples_the_score_that_scikit_learn_reports(key, classes):
    metric, target = METRICS[key], Target(num_labels=classes)
    for predictions, references in np.random.default_rng(0).integers(classes, size=(10, 2, 5)):
        totals = metric.statistics(predictions, references, target).sum(axis=0)
        assert metric.from_totals(totals) == pytest.approx(metric.score(predictions, references, target)[key])
