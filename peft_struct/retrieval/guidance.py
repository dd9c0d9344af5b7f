"""How far a model's output follows its neighbour's answer, and fitting that on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from peft_struct.metrics import METRICS
from peft_struct.metrics.base import Target
from peft_struct.retrieval.neighbours import Neighbour, Neighbours, answers_of

BONUSES = (5.0, 10.0)
_THRESHOLDS = 20  # that are tried, at even steps through the validation rows
_LEAST = 0.25  # a row that is less similar is no close neighbour, whatever a few validation rows suggest
_NEVER = 2.0  # above any similarity


@dataclass(frozen=True)
class Guidance:
    """Below both thresholds, a neighbour's answer is only a draft, which changes no output.

    Attributes:
        steer_from: From this similarity on, the token that continues the answer gets `bonus` on its logit.
        stand_in_from: From this one on, the answer is the prediction, and the model does not run.
    """

    steer_from: float = _NEVER
    bonus: float = 0.0
    stand_in_from: float = _NEVER

    def use(self, neighbour: Neighbour) -> str:
        """`answer`, `steering` or `draft`."""
        if neighbour.similarity >= self.stand_in_from:
            return "answer"
        return "steering" if neighbour.similarity >= self.steer_from else "draft"

    def __str__(self) -> str:
        uses = []
        if self.steer_from < self.stand_in_from:
            uses.append(f"steers decoding from a similarity of {self.steer_from:.2f} (bonus {self.bonus:g})")
        if self.stand_in_from < _NEVER:
            uses.append(f"stands in for the model from {self.stand_in_from:.2f}")
        return "The neighbour's answer " + (", and ".join(uses) or "did not help, so it is only a draft")


def fit_guidance(
    write: Callable[[Guidance], Sequence[str]],
    neighbours: Neighbours,
    references: Sequence[str],
    keys: Sequence[str],
) -> Guidance:
    """The guidance with the highest sum of the metrics `keys`. Of equals, that which changes fewest rows.

    `write` gives the model's output for each row, under a guidance.
    """
    similarities = np.array([each.similarity if each else -1 for each in neighbours])
    order = np.argsort(-similarities, kind="stable")
    ranked = similarities[order][similarities[order] >= _LEAST]
    thresholds = [
        _NEVER,
        *dict.fromkeys(each[-1] for each in np.array_split(ranked, _THRESHOLDS) if len(each)),
    ]
    counts = [int((ranked >= threshold).sum()) for threshold in thresholds]
    if (found := int((similarities >= 0).sum())) > len(ranked):
        # Where even far neighbours help, all close ones are followed.
        thresholds, counts = [*thresholds, _LEAST], [*counts, found]

    def totals(outputs: Sequence[str]) -> list[np.ndarray]:
        """For each metric, the statistics of the rows from each threshold on, and last those of all."""
        each = (METRICS[key].statistics(outputs, references, Target())[order] for key in keys)
        return [np.array([rows[:count].sum(0) for count in (*counts, len(rows))]) for rows in each]

    plain, copied = totals(write(Guidance())), totals(answers_of(neighbours))
    steered = {bonus: totals(write(Guidance(0, bonus))) for bonus in BONUSES}

    def merit(choice: tuple[int, int, float]) -> float:
        low, high, bonus = choice
        mixed = (
            theirs[high] + between[low] - between[high] + own[-1] - own[low]
            for own, between, theirs in zip(plain, steered[bonus], copied, strict=True)
        )
        return round(
            sum(float(METRICS[key].from_totals(each)) for key, each in zip(keys, mixed, strict=True)), 6
        )

    places = range(len(thresholds))
    choices = [
        (low, high, bonus) for low in places for high in reversed(places[: low + 1]) for bonus in BONUSES
    ]
    low, high, bonus = max(choices, key=merit)
    return Guidance(float(thresholds[low]), bonus * (low > high), float(thresholds[high]))
