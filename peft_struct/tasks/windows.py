"""A whole function as overlapping windows of ids, and a batch of those as the scores of all its choices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peft_struct.backbones.codec import Codec
from peft_struct.backbones.pointer import POINTER
from peft_struct.data.choices import Bug, Choices
from peft_struct.data.pair_features import pair_features
from peft_struct.graph import table
from peft_struct.graph.alignment import align
from peft_struct.graph.code_graph import build_graph
from peft_struct.tasks.collation import Collator, Row

NO_BUG = (-1, -1)
_OVERLAP = 4  # a window shares at least a quarter of its tokens with the next
_NAME_TOKENS = 8
_WINDOWS_A_PASS = 16
_MODEL_INPUTS = ("input_ids", "attention_mask", "code_graph")


@dataclass(frozen=True)
class Windows:
    """`places` is (2, tokens): for each token, the window in whose middle it lies most, and its place there.

    `uses` and `variables` have the tokens of each of the choices' uses and names.
    """

    choices: Choices
    rows: list[Row]
    places: np.ndarray
    uses: list[list[int]]
    variables: list[list[int]]
    names: list[list[int]]


def encode_function(
    codec: Codec, length: int, choices: Choices, bug: Bug | tuple[()] | None, reads_graphs: bool
) -> Row:
    """`bug` is empty for a clean function, and None for one that is only predicted."""
    tree = choices.tree
    alignment, tokens = align(tree, codec.tokenizer), defaultdict(list)
    for position, leaves in enumerate(alignment.leaves):
        for leaf in leaves:
            tokens[leaf].append(position)
    ids = alignment.token_ids
    graph = (
        table.tabulate(build_graph(tree.source.decode(), tree.language), codec.tokenizer)
        if reads_graphs
        else None
    )
    room = max(1, codec.encode_source(ids, length).spans[0].length)
    count = 1 + max(0, -(-(len(ids) - room) // (room - room // _OVERLAP)))
    starts = np.linspace(0, max(0, len(ids) - room), count).round().astype(int)
    rows = []
    for start in starts.tolist():
        source = codec.encode_source(ids[start : start + room], length)
        graphs = () if graph is None else (table.window(graph, start, start + room),)
        rows.append(Row(np.array(source.ids, dtype=np.int32), None, False, source.spans, graphs))
    positions = np.arange(len(ids))
    owners = np.searchsorted((starts[:-1] + starts[1:] + room) / 2, positions, side="right")
    windows = Windows(
        choices,
        rows,
        np.stack([owners, positions - starts[owners] + rows[0].spans[0].start]),
        [tokens[use.leaf] for use in choices.uses],
        [[position for leaf in name.leaves for position in tokens[leaf]] for name in choices.names],
        [each[:_NAME_TOKENS] for each in codec.tokenize([f" {name.text}" for name in choices.names] or [""])],
    )
    target = None if bug is None else (bug and choices.find(bug)) or NO_BUG
    return Row(np.array(ids, dtype=np.int32), target, len(tree.source) < len(choices.code), windows=windows)


def collate(collator: Collator, rows: Sequence[Row]) -> dict[str, Tensor]:
    """The model's inputs have a line a window, `features` one a choice, and `offered` one a function."""
    functions: list[Any] = [row.windows for row in rows]
    batch = collator.inputs([window for each in functions for window in each.rows])
    uses = max(1, *(len(each.uses) for each in functions))
    variables = max(len(each.names) for each in functions)
    offered = np.zeros((len(rows), uses, variables), dtype=bool)
    features = np.concatenate([pair_features(each.choices) for each in functions])
    links: dict[str, list[tuple[int, int]]] = {"uses": [], "variables": [], "names": []}
    first, width = 0, batch["input_ids"].shape[1]
    for number, each in enumerate(functions):
        choices, states = each.choices, ((first + each.places[0]) * width + each.places[1]).tolist()
        first += len(each.rows)
        for part, size in (("uses", uses), ("variables", variables)):
            links[part] += [
                (number * size + at, states[token])
                for at, own in enumerate(getattr(each, part))
                for token in own
            ]
        links["names"] += [
            (number * variables + at, token) for at, own in enumerate(each.names) for token in own
        ]
        for at, use in enumerate(choices.uses):
            offered[number, at, use.others] = True
    pairs = {part: torch.tensor(each, dtype=torch.long).view(-1, 2) for part, each in links.items()}
    return batch | pairs | {"offered": torch.from_numpy(offered), "features": torch.from_numpy(features)}


def choice_scores(model: Any, batch: dict[str, Tensor]) -> Tensor:
    """(functions, 1 + uses * variables): 0 for "no bug", then each pair, or minus infinity for no choice."""
    passes = zip(
        *(batch[name].split(_WINDOWS_A_PASS) for name in _MODEL_INPUTS if name in batch), strict=True
    )
    states = torch.cat(
        [_states(model, dict(zip(_MODEL_INPUTS, each, strict=False))) for each in passes]
    ).flatten(0, 1)
    functions, uses, variables = batch["offered"].shape

    def pooled(part: str, values: Tensor, size: int) -> Tensor:
        """Sums, since the head brings each to unit size."""
        sums = values.new_zeros(functions * size, values.shape[1], dtype=torch.float32)
        return sums.index_add(0, batch[part][:, 0], values.float()).view(functions, size, -1)

    scores = getattr(model, POINTER)(
        pooled("uses", states.index_select(0, batch["uses"][:, 1]), uses),
        pooled("variables", states.index_select(0, batch["variables"][:, 1]), variables),
        pooled("names", model.get_input_embeddings()(batch["names"][:, 1]), variables),
        batch["offered"],
        batch["features"],
    )
    return torch.nn.functional.pad(scores.flatten(1), (1, 0))


def _states(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """(windows, width, model's width). Of two stacks the first gives them, and the second reads one token."""
    ids = inputs["input_ids"]
    if model.config.is_encoder_decoder:
        states = model(**inputs, decoder_input_ids=ids[:, :1], use_cache=False).encoder_last_hidden_state
    else:
        states = model(**inputs, use_cache=False).last_hidden_state
    return states[:, -ids.shape[1] :]  # a prompt comes first
