import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn import metrics

from peft_struct.metrics import score


def test_regression_metrics_equal_the_libraries_also_far_from_zero():
    generator = np.random.default_rng(0)
    true = 1e9 + generator.normal(size=50)
    ours = true + generator.normal(0.3, 0.5, size=50)
    assert score(["r2", "pearson", "rmse"], ours.tolist(), true.tolist()) == pytest.approx(
        {
            "r2": 100 * metrics.r2_score(true, ours),
            "pearson": 100 * pearsonr(true, ours).statistic,
            "rmse": metrics.root_mean_squared_error(true, ours),
        }
    )
    assert score(["pearson"], [0.1] * 3, [1, 2, 4]) == {"pearson": 0}


def test_label_set_metrics_equal_scikit_learns():
    true, ours = np.random.default_rng(0).random((2, 40, 3)) < 0.4
    sets = [[tuple(np.flatnonzero(row).tolist()) for row in rows] for rows in (ours, true)]
    assert score(["micro_f1", "macro_f1", "subset_accuracy"], *sets, num_labels=3) == pytest.approx(
        {
            "micro_f1": 100 * metrics.f1_score(true, ours, average="micro"),
            "macro_f1": 100 * metrics.f1_score(true, ours, average="macro"),
            "subset_accuracy": 100 * metrics.accuracy_score(true, ours),
        }
    )
