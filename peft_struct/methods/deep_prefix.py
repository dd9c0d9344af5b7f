"""P-Tuning v2 (Liu et al., 2022): free keys and values at every attention site."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from peft_struct.methods.config import MethodConfig, MethodType
from peft_struct.methods.prefixing.tuner import PrefixTuner


@dataclass
class DeepPrefixConfig(MethodConfig):
    """A prefix for every layer's encoder self-attention, decoder self-attention and cross-attention.

    Args:
        num_virtual_tokens: The length of each prefix.
    """

    method = MethodType.DEEP_PREFIX

    num_virtual_tokens: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("num_virtual_tokens")


class FreePrefix(nn.Module):
    def __init__(self, sites: int, length: int, width: int) -> None:
        super().__init__()
        self.prefix = nn.Parameter(0.1 * torch.randn(sites, 2, length, width))

    def forward(self) -> Tensor:
        """(sites, 2, length, width): each site's keys, then its values."""
        return self.prefix


class DeepPrefixModel(PrefixTuner):
    def prefix_encoder(self, config: DeepPrefixConfig, sites: int, width: int) -> nn.Module:
        return FreePrefix(sites, config.num_virtual_tokens, width)
