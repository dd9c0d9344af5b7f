"""Which leaves of a syntax tree each subword token covers."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from peft_struct.analysis import SyntaxTree
from peft_struct.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# SentencePiece's mark for the white space before a word.
_WORD_START = "▁"


@dataclass(frozen=True)
class Alignment:
    """The tokenizer's ids for a source text, without special tokens, and the leaves under each.

    `leaves[i]` lists in source order every leaf that token `i` overlaps: none for indentation or a
    comment, two for a subword such as `);`.
    """

    token_ids: list[int]
    leaves: list[list[int]]


def align(tree: SyntaxTree, tokenizer: "PreTrainedTokenizerBase") -> Alignment:
    """Tokenize the tree's source, and match tokens with leaves by their bytes in that source."""
    text = tree.source.decode()
    encoding = tokenizer(
        text,
        add_special_tokens=False,
        split_special_tokens=True,
        return_offsets_mapping=tokenizer.is_fast,
        verbose=False,
    )
    token_ids = encoding["input_ids"]
    if tokenizer.is_fast:
        pieces = encoding.tokens()
        spans = _fast_spans(tokenizer, text, pieces, encoding["offset_mapping"])
    elif hasattr(tokenizer, "sp_model"):
        pieces, spans = _sentencepiece_spans(tokenizer, text)
    else:
        pieces, spans = [], []
    if len(spans) != len(token_ids):
        raise InputError(f"{type(tokenizer).__name__} cannot tell which part of a text each token covers")

    leaves = [leaf for leaf in tree.leaves if tree.starts[leaf] < tree.ends[leaf]]
    starts = [tree.starts[leaf] for leaf in leaves]
    ends = [tree.ends[leaf] for leaf in leaves]
    covered = []
    for piece, span in zip(pieces, spans, strict=True):
        start, end = _own_bytes(tree.source, piece, *span)
        covered.append(leaves[bisect_right(ends, start) : bisect_left(starts, end)] if start < end else [])
    return Alignment(token_ids, covered)


def _fast_spans(
    tokenizer: "PreTrainedTokenizerBase", text: str, pieces: list[str], offsets: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    from tokenizers.decoders import ByteLevel

    bytes_before = [0, *accumulate(len(character.encode()) for character in text)]
    # Byte-level tokenizers trim the spaces from their offsets, but spell each byte with one character.
    bounds = [0, *accumulate(map(len, pieces))]
    if isinstance(tokenizer.backend_tokenizer.decoder, ByteLevel) and bounds[-1] == bytes_before[-1]:
        return list(pairwise(bounds))
    return [(bytes_before[start], bytes_before[end]) for start, end in offsets]


def _sentencepiece_spans(
    tokenizer: "PreTrainedTokenizerBase", text: str
) -> tuple[list[str], list[tuple[int, int]]]:
    """transformers gives no offsets here, but SentencePiece tracks them through its normalisation."""
    from sentencepiece.sentencepiece_pb2 import SentencePieceText  # type: ignore[attr-defined]

    pieces, spans, start = [], [], 0
    for number, part in enumerate(split_at_added_tokens(tokenizer, text)):
        size = len(part.encode())
        if number % 2:
            pieces.append(part)
            spans.append((start, start + size))
        else:
            encoded = SentencePieceText.FromString(
                tokenizer.sp_model.encode(part, out_type="serialized_proto")
            )
            pieces += [piece.piece for piece in encoded.pieces]
            spans += [(start + piece.begin, start + piece.end) for piece in encoded.pieces]
        start += size
    return pieces, spans


def split_at_added_tokens(tokenizer: "PreTrainedTokenizerBase", text: str) -> list[str]:
    """Text at the even places, and at the odd ones the tokens that a user added. Special ones are text."""
    # Not by their own flag, which transformers sets on each of PLBART's when it loads them again.
    added = [token for token in tokenizer.added_tokens_encoder if token not in tokenizer.all_special_tokens]
    if not added:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(added, key=len, reverse=True)))})", text)


def _own_bytes(source: bytes, piece: str, start: int, end: int) -> tuple[int, int]:
    """Correct the spans that normalisation stretches or empties."""
    blank = end - start - len(source[start:end].lstrip())
    if piece.startswith(_WORD_START):
        # The mark stands for the last of a run of white space, or for nothing at the start of the text.
        start += max(blank - 1, 0)
        if piece == _WORD_START and source[start:end].decode(errors="ignore").strip():
            return start, start
    if start == end and piece != _WORD_START:
        # One character became several pieces, as `½` does, and only the last was given its span.
        return start, start + 1
    return start, end
