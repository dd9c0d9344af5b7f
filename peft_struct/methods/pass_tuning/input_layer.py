"""The layer that reads a batch's graphs once, and adds each token's state where attention reads it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from peft_struct.backbones.layout import ModelLayout
from peft_struct.errors import InputError
from peft_struct.graph.table import LINK
from peft_struct.methods.hooked import HookedLayer
from peft_struct.methods.host import HOST, HostCopies
from peft_struct.methods.pass_tuning.batch_graphs import Readers, is_causal
from peft_struct.methods.pass_tuning.input_encoder import BatchGraph, source_lengths
from peft_struct.methods.upstream import by_name, checkpoint_keyword, name_arguments, unname_arguments

GRAPH = "code_graph"  # the batch's tables, (batch, entries, 4)
COLUMNS = ("source", "second", "target")  # what GraphCollator reads, beside `label`
# The states (batch, positions, rank), then a projection (rank, width) a site; or () to add nothing.
STATES = "peft_struct_states"

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def input_sites(layout: ModelLayout) -> list[str]:
    """The modules whose view of the source receives the states."""
    return [layout.first_layer, *layout.source_sites]


class InputGraphLayer(HookedLayer):
    """Each adapter is an `InputEncoder`.

    A state is added to an attention module's input. So the sums enter the cache like any
    other keys and values, attention stays fused, and later steps of generation have nothing to do.
    """

    attribute = "input_graph"

    def __init__(self, model: Any, readers: Readers, language: str | None) -> None:
        super().__init__(model)
        layout = ModelLayout(model)
        self.embed = model.get_input_embeddings().__call__  # the module itself would be saved as ours
        self.has_decoder = len(layout.stacks) > 1
        self.readers = readers
        for path in dict.fromkeys(["", layout.trunk, layout.stacks[0]]):
            self.hook(model.get_submodule(path), self.attach)
        if model.can_generate():  # now, since T5 is its own trunk, where `supply` takes the graph
            self.hook(model, _require_target if model.config.is_encoder_decoder else _require_unscored_prompt)
        for path in dict.fromkeys([layout.trunk, *layout.stacks]):
            reads_source = path not in layout.stacks[1:]
            self.hook(model.get_submodule(path), partial(self.supply, reads_source))
        for site, path in enumerate(input_sites(layout)):
            self.hook(model.get_submodule(path), partial(_receive, site))
        # Trainer keeps the columns that are named here, and an ordinary collator cannot take text.
        names = (GRAPH,) if language else (GRAPH, *COLUMNS)
        name_arguments(model, names, _for_generation if model.can_generate() else None)

    def detach(self, model: nn.Module) -> None:
        unname_arguments(model)
        super().detach(model)

    def forward(self, tables: Tensor) -> tuple[Tensor, ...]:
        """What travels as `STATES`. `tables` are on the CPU. Several adapters are joined along the rank."""
        # Beam search repeats each row.
        is_new = nn.functional.pad((tables[1:] != tables[:-1]).flatten(1).any(1), (1, 0), value=True)
        graph = BatchGraph(tables[is_new]).to(self.backbone_device)
        with torch.no_grad():
            embeddings = self.embed(graph.ids).detach()
        adapters: list[Any] = self.applied()
        states = torch.cat([adapter(graph, embeddings) for adapter in adapters], dim=2)
        projections = torch.cat([adapter.projection for adapter in adapters], dim=1)
        rows = (is_new.cumsum(0) - 1).to(states.device, non_blocking=True)
        return states.index_select(0, rows), *projections.unbind()

    def attach(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Arguments:
        """A forward pre-hook for the model, and for the parts of it that may be called alone."""
        if STATES in kwargs or kwargs.get(GRAPH) is not None:
            return args, kwargs
        named = by_name(module, args, kwargs)
        if self._language and _seen(named):  # the source's states are in the cache
            return args, kwargs | {STATES: ()}
        return args, kwargs | self.graph_of(named, is_prompt=False)

    @property
    def _language(self) -> str | None:
        adapters: list[Any] = self.applied()
        if len(languages := {adapter.config.language for adapter in adapters}) > 1:
            raise InputError("The active adapters differ in their `language`.")
        return next(iter(languages), None)

    @torch.compiler.disable
    def graph_of(self, batch: dict[str, Any], is_prompt: bool) -> dict[str, Tensor]:
        """What an ordinary batch lacks, if the adapter has a language."""
        ids, mask, labels = (batch.get(name) for name in ("input_ids", "attention_mask", "labels"))
        if ids is None or batch.get(GRAPH) is not None or not self._language:
            return {}
        host, positions = HostCopies(batch), batch.get("position_ids")
        if mask is None and positions is not None and (host.of(positions).diff() < 0).any():
            raise InputError("A graph needs one example in each row. Switch off packing and padding_free.")
        mask, labels = (
            host.of(each) if isinstance(each, Tensor) and each.shape == ids.shape else None
            for each in (mask, labels)
        )
        return {GRAPH: self.readers.of(self._language)(host.of(ids), mask, labels, is_prompt)}

    def supply(self, reads_source: bool, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Arguments:
        """A forward pre-hook for the trunk and for each stack, since `generate` calls the encoder alone."""
        if torch.is_grad_enabled():
            checkpoint_keyword(module, STATES)  # checkpointing may have been switched on at any time
        if STATES in kwargs:
            return args, kwargs
        kwargs = {**kwargs, STATES: ()}
        ids = args[0] if args else kwargs.get("input_ids")
        host, tables = (
            kwargs.get(HOST) or HostCopies(kwargs | {"input_ids": ids}),
            kwargs.pop(GRAPH, None),
        )
        if not self.applied():
            return args, kwargs
        if not isinstance(tables, Tensor) or tables.ndim != 3:
            raise InputError(
                f"This adapter reads each input's graph, and the batch has no `{GRAPH}`. "
                "Give its config a `language` and pass input_ids, or make batches with "
                "peft_struct.GraphCollator and pass on all of their entries. "
                "In sentence-transformers, call peft_struct.with_graphs."
            )
        cache = next((value for value in kwargs.values() if isinstance(value, Cache)), None)
        seen = _seen(kwargs)
        if seen and (self.has_decoder or seen >= int(source_lengths(host.of(tables)).max())):
            return args, kwargs
        if reads_source and ids is not None and not seen:
            _require_match(host.of(tables), host.of(ids), whole=cache is None or self.has_decoder)
        states, *projections = self(host.of(tables))
        return args, kwargs | {STATES: (states[:, seen:], *projections)}


def _seen(arguments: dict[str, Any]) -> int:
    """How many tokens the call's cache holds."""
    return next((int(value.get_seq_length()) for value in arguments.values() if isinstance(value, Cache)), 0)


def _receive(site: int, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Arguments:
    """A forward pre-hook for one of `input_sites`."""
    if STATES not in kwargs:
        raise InputError(
            f"{type(module).__name__} was called without its graph. "
            "Call the model, its encoder or its decoder, and not a single layer or a forward() method."
        )
    if not kwargs[STATES]:
        return args, kwargs
    states, projection = kwargs[STATES][0], kwargs[STATES][1 + site]

    def add(hidden: Tensor) -> Tensor:
        fitted = nn.functional.pad(states, (0, 0, 0, hidden.shape[1] - states.shape[1])).to(hidden.device)
        # In units of the token's own size, which is a hundred times larger in some backbones than in others.
        size = torch.linalg.vector_norm(hidden.detach(), dim=-1, keepdim=True) / hidden.shape[-1] ** 0.5
        return hidden + ((fitted * size) @ projection.to(hidden.device)).to(hidden.dtype)

    for name in ("key_value_states", "encoder_hidden_states", "hidden_states"):
        if kwargs.get(name) is not None:
            return args, kwargs | {name: add(kwargs[name])}
    return (add(args[0]), *args[1:]), kwargs


def _require_match(tables: Tensor, ids: Tensor, whole: bool) -> None:
    """`ids` is (batch, length). Unless `whole`, more of the source may follow in a later call."""
    if len(tables) == len(ids):
        what, positions, _, linked = tables.long().unbind(-1)
        inside = positions < ids.shape[1]
        differs = torch.where(inside, ids.gather(1, positions * inside) != linked, whole)
        if not (differs & (what == LINK)).any():
            return
    raise InputError(
        f"`{GRAPH}` does not describe these input_ids. Do not pad, cut or reorder one without the other."
    )


def _require_target(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    """Label smoothing takes `labels` out of the batch, and BART would then decode the source itself."""
    tables, ids = kwargs.get(GRAPH), kwargs.get("input_ids")
    if not isinstance(tables, Tensor) or tables.ndim != 3 or ids is None:
        return
    host = HostCopies.shared(kwargs)
    _require_match(host.of(tables), host.of(ids), whole=True)  # UniXcoder's stack sees only embeddings
    if all(kwargs.get(name) is None for name in ("labels", "decoder_input_ids", "decoder_inputs_embeds")):
        raise InputError(
            "The batch has neither labels nor decoder_input_ids. "
            "For label smoothing or a loss of your own, use GraphCollator(..., model=model)."
        )


def _require_unscored_prompt(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    """A parse tells each token of those after it, so a loss on parsed tokens would learn to cheat."""
    tables, labels = kwargs.get(GRAPH), kwargs.get("labels")
    if tables is None or labels is None:
        return
    tables, labels = map(HostCopies.shared(kwargs).of, (tables, labels))
    parsed = torch.arange(labels.shape[1]) < source_lengths(tables)[:, None]
    if labels.shape != kwargs.get("input_ids", labels).shape or (labels[parsed] != -100).any():
        raise InputError(
            "On a decoder-only model the graph may cover only the prompt, whose labels must be -100. "
            "Use GraphCollator(..., task_type='CAUSAL_LM')."
        )


def _for_generation(model: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `generate`, with one graph for all its steps."""
    layer: Any = InputGraphLayer.of(model)
    graph = layer.graph_of(kwargs, is_prompt=True)
    kwargs = kwargs | {name: tables.to(kwargs["input_ids"].device) for name, tables in graph.items()}
    return _without_targets(kwargs) if is_causal(model) else kwargs


def _without_targets(kwargs: dict[str, Any]) -> dict[str, Any]:
    """For a decoder-only model's `generate`: from a batch with labels, its prompts, padded on the left.

    `predict_with_generate` passes the batch that gives the loss, in which each target follows its prompt.
    """
    labels, tables = kwargs.get("labels"), kwargs.get(GRAPH)
    if labels is None or tables is None:
        return kwargs
    ids, mask = kwargs["input_ids"], kwargs["attention_mask"]
    is_prompt = mask.bool() & ((labels != -100).cumsum(1) == 0)
    ends = ids.shape[1] - is_prompt.flip(1).int().argmax(1)
    shifts = (ends.max() - ends)[:, None]
    places = torch.arange(int(ends.max()), device=ids.device) - shifts
    padding = ids[shifts.argmax(), -1]  # the padding token, or where no row is padded the end token
    tables = tables.clone()
    tables[..., 1] += (tables[..., 0] == LINK) * shifts.to(tables)
    return {
        **{name: value for name, value in kwargs.items() if name != "labels"},
        "input_ids": torch.where(places < 0, padding, ids.gather(1, places.clamp(min=0))),
        "attention_mask": mask.gather(1, places.clamp(min=0)) * (places >= 0),
        GRAPH: tables,
    }
