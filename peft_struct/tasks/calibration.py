"""From the model's chance for its top choice to a calibrated probability, and whether to report it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

FALSE_ALARMS = 0.01
FEWEST_CLEAN = round(1 / FALSE_ALARMS) - 1
_TINY = 1e-12
_MARGIN = 1e-3  # in log odds, so that rounding cannot lift the function that set the threshold above it


@dataclass(frozen=True)
class Calibration:
    """Platt scaling of the log odds. What lies above `threshold` is reported.

    `clean_functions` is the number of those on which that was set.
    """

    slope: float
    intercept: float
    threshold: float
    clean_functions: int

    def probability(self, chance: float) -> float:
        return float(expit(self.slope * _log_odds(chance) + self.intercept))

    @classmethod
    def fit(
        cls, chances: Sequence[float], is_right: Sequence[bool], is_clean: Sequence[bool]
    ) -> "Calibration":
        """From held-out rows. At most `FALSE_ALARMS` of further clean ones are expected to be reported."""
        from sklearn.linear_model import LogisticRegression

        # Two rows that say nothing give the fit both answers, whatever the model did.
        odds = np.array([_log_odds(each) for each in (*chances, *[np.median(chances)] * 2)])
        model = LogisticRegression().fit(odds[:, None], [*is_right, True, False])
        slope, intercept = float(model.coef_[0, 0]), float(model.intercept_[0])
        if slope <= 0:  # a model that has learned nothing keeps its own order
            slope, intercept = 1.0, 0.0
        scaling = cls(slope, intercept, 1, 0)
        clean = sorted(
            (scaling.probability(each) for each, kept in zip(chances, is_clean, strict=True) if kept),
            reverse=True,
        )
        # One more clean function is as likely to take any rank among these.
        rank = max(1, int(FALSE_ALARMS * (len(clean) + 1)))
        return cls(slope, intercept, float(expit(logit(clean[rank - 1]) + _MARGIN)), len(clean))


def _log_odds(chance: float) -> float:
    return float(logit(np.clip(chance, _TINY, 1 - _TINY)))
