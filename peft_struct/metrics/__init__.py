"""The benchmark's metrics, each from 0 to 100, and a significance test for them."""

from peft_struct.metrics.scoring import METRICS, score, signatures
from peft_struct.metrics.significance import Comparison, paired_bootstrap

__all__ = ["METRICS", "Comparison", "paired_bootstrap", "score", "signatures"]
