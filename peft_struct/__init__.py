"""Structure-aware parameter-efficient tuning for code models.

Importing this package registers its methods with peft, whichever of the two is imported first.
It loads neither peft nor torch: each public name is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from peft_struct._import_hook import import_after

if TYPE_CHECKING:
    from peft_struct.backbones.loading import load_backbone as load_backbone
    from peft_struct.bench.benchmark import run_benchmark as run_benchmark
    from peft_struct.bench.grid import run_grid as run_grid
    from peft_struct.bench.prediction import predict as predict
    from peft_struct.bench.prediction import predict_patch as predict_patch
    from peft_struct.bench.settings import Options as Options
    from peft_struct.bench.training import train_adapter as train_adapter
    from peft_struct.decoding.greedy import draft_decoding as draft_decoding
    from peft_struct.errors import InputError as InputError
    from peft_struct.graph import build_graph as build_graph
    from peft_struct.inference.embedding import with_graphs as with_graphs
    from peft_struct.inference.export import export_adapter as export_adapter
    from peft_struct.inference.findings import sarif as sarif
    from peft_struct.inference.indexes import edit_index as edit_index
    from peft_struct.inference.own_model import with_retrieval as with_retrieval
    from peft_struct.inference.predictor import Prediction as Prediction
    from peft_struct.inference.predictor import load_predictor as load_predictor
    from peft_struct.methods import BitFitConfig as BitFitConfig
    from peft_struct.methods import BottleneckConfig as BottleneckConfig
    from peft_struct.methods import DeepPrefixConfig as DeepPrefixConfig
    from peft_struct.methods import PassTuningConfig as PassTuningConfig
    from peft_struct.methods import lora_config as lora_config
    from peft_struct.methods import plus_config as plus_config
    from peft_struct.retrieval import initialize_prefix as initialize_prefix
    from peft_struct.retrieval.guidance import Guidance as Guidance
    from peft_struct.retrieval.index import RetrievalIndex as RetrievalIndex
    from peft_struct.speed.training import speed_up as speed_up
    from peft_struct.tasks.graph_collator import GraphCollator as GraphCollator

_HOMES = {
    "BitFitConfig": "methods",
    "BottleneckConfig": "methods",
    "DeepPrefixConfig": "methods",
    "GraphCollator": "tasks.graph_collator",
    "Guidance": "retrieval.guidance",
    "InputError": "errors",
    "Options": "bench.settings",
    "PassTuningConfig": "methods",
    "Prediction": "inference.predictor",
    "RetrievalIndex": "retrieval.index",
    "build_graph": "graph",
    "draft_decoding": "decoding.greedy",
    "edit_index": "inference.indexes",
    "export_adapter": "inference.export",
    "initialize_prefix": "retrieval",
    "load_backbone": "backbones.loading",
    "load_predictor": "inference.predictor",
    "lora_config": "methods",
    "plus_config": "methods",
    "predict": "bench.prediction",
    "predict_patch": "bench.prediction",
    "run_benchmark": "bench.benchmark",
    "run_grid": "bench.grid",
    "sarif": "inference.findings",
    "speed_up": "speed.training",
    "train_adapter": "bench.training",
    "with_graphs": "inference.embedding",
    "with_retrieval": "inference.own_model",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


import_after("peft", f"{__name__}.methods")
