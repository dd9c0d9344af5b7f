"""The tuning methods. Importing this package makes them known to peft."""

from peft_struct.methods.bitfit import BitFitConfig, BitFitModel
from peft_struct.methods.bottleneck import BottleneckConfig, BottleneckModel
from peft_struct.methods.deep_prefix import DeepPrefixConfig, DeepPrefixModel
from peft_struct.methods.lora import lora_config
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.model import PassTuningModel
from peft_struct.methods.pass_tuning.recipe import plus_config
from peft_struct.methods.upstream import register_method

__all__ = [
    "BitFitConfig",
    "BottleneckConfig",
    "DeepPrefixConfig",
    "PassTuningConfig",
    "lora_config",
    "plus_config",
]

register_method(PassTuningConfig, PassTuningModel)
register_method(BitFitConfig, BitFitModel)
register_method(BottleneckConfig, BottleneckModel)
register_method(DeepPrefixConfig, DeepPrefixModel)
