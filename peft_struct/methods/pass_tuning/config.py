"""Pass-Tuning's settings."""

from dataclasses import dataclass
from typing import Literal

from peft_struct.analysis import resolve_language
from peft_struct.errors import InputError
from peft_struct.methods.config import MethodConfig, MethodType


@dataclass
class PassTuningConfig(MethodConfig):
    """A graph network over a program feeds the backbone's attention.

    Args:
        num_virtual_tokens: The length of each prefix: that many of the exemplar's first tokens.
        graph: `"exemplar"` makes prefixes from one program's graph, and `"tokens"` from a chain of its
            tokens (an ablation). `"input"` reads each input's own graph.
        gnn: `"gat"`, or `"gcn"` for fixed weights in place of attention (an ablation).
        graph_backend: `"dgl"`, `"torch"`, or `"auto"` for DGL where it serves the device.
        gnn_layers: Rounds of message passing.
        gnn_width: The width of a node's state.
        gnn_heads: Attention heads in the GAT. They divide `gnn_width`.
        projection_rank: The width through which node states reach each site's keys and values.
        lora_rank: If not 0, the adapter also holds LoRA of this rank on every linear layer.
        language: For `graph="input"`, that of the inputs. The graphs are then built from each batch's ids.
            Without it, batches come from `GraphCollator`.
        variable_features: For `graph="input"`: each mention of a variable also starts from how often that
            is read and defined, the constructs around it, and those that it shares with the next mentions.
    """

    method = MethodType.PASS_TUNING

    num_virtual_tokens: int = 32
    graph: Literal["exemplar", "input", "tokens"] = "exemplar"
    gnn: Literal["gat", "gcn"] = "gat"
    graph_backend: Literal["auto", "dgl", "torch"] = "auto"
    gnn_layers: int = 3
    gnn_width: int = 96
    gnn_heads: int = 4
    projection_rank: int = 32
    lora_rank: int = 0
    language: str | None = None
    variable_features: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive(
            "num_virtual_tokens", "gnn_layers", "gnn_width", "gnn_heads", "projection_rank"
        )
        if self.lora_rank != 0:
            self._require_positive("lora_rank")
        self._require_choice("graph", "exemplar", "input", "tokens")
        self._require_choice("gnn", "gat", "gcn")
        self._require_choice("graph_backend", "auto", "dgl", "torch")
        if self.language is not None:
            if self.graph != "input":
                raise InputError(
                    'language is for graph="input". An exemplar gets its own in initialize_prefix.'
                )
            self.language = resolve_language(self.language)
        if self.variable_features:
            if self.graph != "input":
                raise InputError('variable_features is for graph="input".')
            self.format_version = 2  # a reader of version 1 would pass over the setting
        if self.gnn_width % self.gnn_heads:
            raise InputError(f"gnn_heads ({self.gnn_heads}) must divide gnn_width ({self.gnn_width}).")

    def _card_note(self) -> str:
        if self.graph != "input" or self.language:
            return ""
        return "\n\nIt reads each input's graph: make its batches with `peft_struct.GraphCollator`."
