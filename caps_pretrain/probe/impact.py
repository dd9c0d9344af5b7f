"""Equation 5: how far hiding one token moves the encoder's state at another, which is already hidden."""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from caps_pretrain.corpus import is_corpus, open_corpus
from caps_pretrain.corpus.extraction import functions_of
from caps_pretrain.corpus.inputs import HELD_OUT, Skip, list_files, read_files
from caps_pretrain.masking import mask_id
from caps_pretrain.probe.pairs import RELATIONS, related_pairs, unrelated_pair
from caps_pretrain.targets.program import Program
from peft_struct.analysis import parse, resolve_language
from peft_struct.backbones.checkpoints import locate
from peft_struct.backbones.codec import Codec
from peft_struct.backbones.loading import load_backbone
from peft_struct.backbones.tokenization import load_tokenizer
from peft_struct.data.functions import strip_documentation
from peft_struct.errors import InputError
from peft_struct.graph.alignment import align
from peft_struct.progress import Monitor
from peft_struct.speed.kernels import CpuKernels

MAX_FUNCTIONS = 20_000
_TASK = "SEQ_2_SEQ_LM"
_RESAMPLES = 2000


@dataclass(frozen=True)
class Result:
    """Mean impacts over `pairs` related pairs and as many unrelated ones.

    `ratio` is `l2 / control_l2`, with a 95% bootstrap interval over pairs from `low` to `high`.
    """

    checkpoint: str
    relation: str
    pairs: int
    l1: float
    l2: float
    control_l1: float
    control_l2: float
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class _Case:
    """`related` and `control` each hold the positions in `ids` of the subwords of two tokens."""

    relation: str
    ids: list[int]
    related: list[list[int]]
    control: list[list[int]]


def probe(
    checkpoints: str | Path | Sequence[str | Path],
    data: str | Path | Sequence[str | Path],
    *,
    language: str | None = None,
    pairs: int = 100,
    max_length: int = 256,
    seed: int = 0,
    quiet: bool = False,
) -> list[Result]:
    """One result for each checkpoint and each relation found, and one `overall` for each checkpoint.

    Args:
        data: Source files or folders. Of a corpus or a CodeSearchNet folder, the held-out part is used.
        language: Use only this language. It is also that of rows which name none.
        pairs: The most pairs for one relation. Checkpoints that share a tokenizer get the same pairs.
        max_length: Functions with more subwords are passed over.
    """
    if pairs < 1 or max_length < 1:
        raise InputError("--pairs and --max-length must be positive")
    monitor = Monitor(quiet=quiet)
    names = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    located = [locate(name) for name in names]
    sources = [data] if isinstance(data, str | Path) else data
    functions = _sample(_functions(sources, language and resolve_language(language), monitor), seed)
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    results = []
    for name, checkpoint in zip(names, located, strict=True):
        model, tokenizer = load_backbone(checkpoint.name, _TASK)
        codecs = {
            each: Codec(model.config, load_tokenizer(checkpoint, model.config, _TASK, each, each), _TASK)
            for each in {language for _, language in functions}
        }
        cases = list(_cases(functions, codecs, pairs, max_length, seed))
        if not cases:
            raise InputError(
                f"no function of up to {max_length} subwords has a for, if-else or try-except, and an "
                "unrelated pair as far apart; give more --data, or raise --max-length"
            )
        encoder, mask = model.get_encoder().to(device).eval(), mask_id(tokenizer)
        measured = defaultdict(list)
        with monitor.bar("probing", len(cases)) as update:
            for done, case in enumerate(cases, 1):
                norms = [
                    impact(encoder, case.ids, one, other, mask) for one, other in (case.related, case.control)
                ]
                for relation in (case.relation, "overall"):
                    measured[relation].append([*norms[0], *norms[1]])
                update(done, "")
        for relation in (*RELATIONS, "overall"):
            if measured[relation]:
                results.append(_summarize(str(name), relation, np.array(measured[relation])))
            else:
                monitor.note(f"{name}: the data has no usable {relation} pair.")
    return results


@torch.no_grad()
def impact(
    encoder: torch.nn.Module, ids: list[int], first: list[int], second: list[int], mask: int
) -> tuple[float, float]:
    """The L1 and L2 distance at `first[0]`, between masking positions `first` and masking `second` too."""
    masked = torch.tensor([ids, ids], device=next(encoder.parameters()).device)
    masked[:, first] = mask
    masked[1, second] = mask
    with CpuKernels():
        states = encoder(input_ids=masked).last_hidden_state[:, first[0]]
    change = states[0] - states[1]
    return float(change.norm(p=1)), float(change.norm(p=2))


def _functions(
    sources: Sequence[str | Path], language: str | None, monitor: Monitor
) -> Iterator[tuple[str, str]]:
    skipped = []
    for source in sources:
        if is_corpus(source):
            corpus = open_corpus(source)
            for each in corpus.languages:
                if language in (None, each):
                    yield from ((row["code"], each) for row in corpus.rows("validation", each))
            continue
        for text in read_files(list_files([source], HELD_OUT), language):
            if isinstance(text, Skip):
                skipped.append(text.name)
            elif language in (None, text.language):
                try:
                    yield from ((code, text.language) for _, code in functions_of(text))
                except InputError as error:
                    skipped.append(f"{text.origin}: {error}")
    if skipped:
        monitor.note(f"Skipped {len(skipped):,} files or rows, such as {skipped[0]}")


def _sample(functions: Iterator[tuple[str, str]], seed: int) -> list[tuple[str, str]]:
    """Up to `MAX_FUNCTIONS` different ones in random order, without holding them all in memory."""
    chance = random.Random(seed)
    drawn = heapq.nsmallest(MAX_FUNCTIONS, functions, key=lambda _: chance.random())
    return list(dict.fromkeys(drawn))


def _cases(
    functions: list[tuple[str, str]], codecs: dict[str, Codec], pairs: int, max_length: int, seed: int
) -> Iterator[_Case]:
    wanted = dict.fromkeys(RELATIONS, pairs)
    chance = random.Random(seed)
    for code, language in functions:
        if not any(wanted.values()):
            return
        program = Program(parse(strip_documentation(code, language), language))
        related = [pair for pair in related_pairs(program) if wanted[pair[0]]]
        if program.tree.partial or not related:
            continue
        codec = codecs[language]
        before, after = codec.source_frame
        alignment = align(program.tree, codec.tokenizer)
        ids = before + alignment.token_ids + after
        if len(ids) > min(max_length, codec.max_positions or max_length):
            continue
        subwords = defaultdict(list)
        for position, leaves in enumerate(alignment.leaves, len(before)):
            for leaf in leaves:
                subwords[leaf].append(position)
        starts = {leaf: positions[0] for leaf, positions in subwords.items()}
        for relation, first, second in related:
            if wanted[relation] and first in starts and second in starts:
                control = unrelated_pair(program, starts, starts[second] - starts[first], chance)
                if control:
                    wanted[relation] -= 1
                    yield _Case(
                        relation,
                        ids,
                        [subwords[first], subwords[second]],
                        [subwords[leaf] for leaf in control],
                    )


def _summarize(checkpoint: str, relation: str, norms: np.ndarray) -> Result:
    """`norms` has shape [pairs, 4]: L1 and L2 of the related pair, then of its control."""
    l1, l2, control_l1, control_l2 = norms.mean(axis=0).tolist()
    generator = np.random.default_rng(0)
    means = np.array([generator.choice(norms, len(norms)).mean(axis=0) for _ in range(_RESAMPLES)])
    low, high = np.percentile(means[:, 1] / means[:, 3], [2.5, 97.5]).tolist()
    return Result(
        checkpoint, relation, len(norms), l1, l2, control_l1, control_l2, l2 / control_l2, low, high
    )
