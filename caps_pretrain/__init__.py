"""CAPS: pre-training on abstractions of code (Batole et al.). See docs/caps.md.

Importing this package loads no torch. The other steps are `caps_pretrain.corpus.build_corpus`,
`caps_pretrain.training.run.pretrain` and `caps_pretrain.probe.impact.probe`.
"""

from caps_pretrain.targets import OBJECTIVES, TARGET_VERSION, annotate, annotate_all, remove_dependencies

__all__ = ["OBJECTIVES", "TARGET_VERSION", "annotate", "annotate_all", "remove_dependencies"]
