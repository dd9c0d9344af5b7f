"""Choose an exemplar from a corpus, and start an adapter from it."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from peft_struct.analysis import parse, resolve_language
from peft_struct.errors import InputError
from peft_struct.graph import build_graph
from peft_struct.methods.pass_tuning.exemplar import Exemplar
from peft_struct.methods.pass_tuning.prefix_encoder import GraphPrefix
from peft_struct.methods.prefixing.layer import PrefixLayer
from peft_struct.retrieval.abstraction import abstract
from peft_struct.retrieval.activations import SnippetActivations
from peft_struct.retrieval.bm25 import bm25_scores
from peft_struct.retrieval.cat_score import cat_score, leaf_distances, sampling_probabilities

MAX_SNIPPETS = 5_000  # of a larger corpus, a seeded sample is ranked


@dataclass(frozen=True)
class Candidate:
    """A snippet that could have been chosen. A score is None where the strategy does not use it."""

    index: int
    probability: float
    bm25: float | None = None
    cat_score: float | None = None


@dataclass(frozen=True)
class Retrieval:
    """The chosen snippet, its place in the corpus, and the candidates, best by BM25 first."""

    index: int
    code: str
    strategy: str
    candidates: list[Candidate] = field(repr=False)


def initialize_prefix(
    model: Any,
    tokenizer: Any,
    snippets: Iterable[str],
    language: str,
    *,
    strategy: Literal["cat", "bm25", "random"] = "cat",
    seed: int = 0,
    top_k: int = 32,
    delta: float = 0.05,
) -> Retrieval:
    """Make one of `snippets` the exemplar of `model`'s active Pass-Tuning adapter. Call it before training.

    The adapter gets the snippet without its names, literals and comments. Afterwards the prefix equals
    the backbone's own keys and values on that abstracted text.

    Args:
        model: What `get_peft_model` returned for a `PassTuningConfig`.
        tokenizer: The backbone's tokenizer.
        snippets: Source code, from training data only.
        language: The snippets' language.
        strategy: `"cat"` samples among the best by BM25, favouring those whose structure the backbone's
            attention follows. The ablations are `"bm25"`, which takes the best, and `"random"`.
        seed: Decides the sampling. No global random state is used or changed.
        top_k: How many of the best by BM25 are candidates.
        delta: Added to each candidate's weight, so that a low score keeps a chance.
    """
    adapter = _active_adapter(model)
    if strategy not in ("cat", "bm25", "random"):
        raise InputError(f"strategy must be 'cat', 'bm25' or 'random', not {strategy!r}.")
    if top_k < 1 or delta <= 0:
        raise InputError("top_k must be at least 1, and delta above 0.")
    corpus = list(snippets)
    if isinstance(snippets, str) or not all(isinstance(snippet, str) for snippet in corpus):
        raise InputError("snippets must be a list of strings, each a piece of source code.")
    language = resolve_language(language)
    generator = random.Random(seed)
    documents = _token_types(corpus, language, generator)
    backbone = model.get_base_model() if hasattr(model, "get_base_model") else model

    def attention_score(index: int) -> float:
        graph = build_graph(corpus[index], language)
        activations = SnippetActivations(backbone, tokenizer, adapter.config.task_type, graph)
        if not activations.leaves:
            return 0.0
        return cat_score(activations.attention().numpy(), leaf_distances(graph, activations.leaves))

    with _evaluating(backbone), torch.no_grad():
        candidates = _candidates(documents, strategy, attention_score, top_k, delta)
        (chosen,) = generator.choices(candidates, [candidate.probability for candidate in candidates])
        graph = abstract(build_graph(corpus[chosen.index], language))
        activations = SnippetActivations(backbone, tokenizer, adapter.config.task_type, graph)
        states = activations.keys_and_values()
        prefix = torch.zeros(adapter.offset.shape)
        rows = {leaf: row for row, leaf in enumerate(activations.leaves)}
        for position, leaf in enumerate(graph.tree.leaves[: prefix.shape[2]]):
            if leaf in rows:
                prefix[:, :, position] = states[:, :, rows[leaf]]
        adapter.start_from(Exemplar(graph, activations.embed, adapter.config), prefix)
    return Retrieval(chosen.index, corpus[chosen.index], strategy, candidates)


def _active_adapter(model: Any) -> GraphPrefix:
    layer = PrefixLayer.of(model)
    adapters = layer.applied() if layer is not None else []
    if len(adapters) != 1 or not isinstance(adapters[0], GraphPrefix):
        raise InputError(
            "initialize_prefix needs a model with one active Pass-Tuning adapter: "
            "call get_peft_model(model, PassTuningConfig(...)) first. With graph='input' there is no prefix."
        )
    return adapters[0]


def _token_types(corpus: list[str], language: str, generator: random.Random) -> dict[int, list[str]]:
    """Each usable snippet's token types. Partly parsed ones count only where none parses whole."""
    whole: dict[int, list[str]] = {}
    partial: dict[int, list[str]] = {}
    for index in sorted(generator.sample(range(len(corpus)), min(len(corpus), MAX_SNIPPETS))):
        try:
            tree = parse(corpus[index], language)
        except InputError:  # past the parser's limits; one such row should not stop a training run
            continue
        if tree.leaves:
            (partial if tree.partial else whole)[index] = [tree.kinds[leaf] for leaf in tree.leaves]
    if not whole and not partial:
        raise InputError(
            f"None of the {len(corpus)} snippets holds {language} code of a size that can be parsed."
        )
    return whole or partial


def _candidates(
    documents: dict[int, list[str]],
    strategy: str,
    attention_score: Callable[[int], float],
    top_k: int,
    delta: float,
) -> list[Candidate]:
    if strategy == "random":
        return [Candidate(index, 1 / len(documents)) for index in documents]
    bm25 = dict(zip(documents, bm25_scores(list(documents.values())), strict=True))
    best = sorted(bm25, key=lambda index: -bm25[index])[:top_k]
    if strategy == "bm25":
        return [Candidate(index, float(index == best[0]), bm25[index]) for index in best]
    scores = [attention_score(index) for index in best]
    chances = sampling_probabilities(scores, delta)
    return [
        Candidate(i, chance, bm25[i], score) for i, chance, score in zip(best, chances, scores, strict=True)
    ]


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Switch dropout off, and afterwards put each module back as it was."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
