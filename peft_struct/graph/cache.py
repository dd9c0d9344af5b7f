"""Graph tables on disk, so that a text is analysed once for all epochs, runs and processes."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
from safetensors.numpy import load, save

from peft_struct.analysis import resolve_language
from peft_struct.errors import InputError
from peft_struct.graph.code_graph import build_graph
from peft_struct.graph.table import tabulate

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CHECKSUM_BYTES = 8


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_CHECKSUM_BYTES]


@cache
def analysis_version(language: str) -> str:
    """A hash of the code and the grammar that make a table. Unlike a number, it cannot be left unraised."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(f"{version('tree-sitter')} {version(f'tree-sitter-{language}')}".encode())
    for path in sorted([*package.glob("analysis/**/*.py"), *package.glob("graph/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class GraphCache:
    """The tables of one language and tokenizer, a file each. With no `folder`, each is built anew."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", language: str, folder: Path | None) -> None:
        self.tokenizer, self.language, self.folder = tokenizer, resolve_language(language), folder

    def table(self, code: str) -> np.ndarray:
        if self.folder is None:
            return self._build(code)
        ids: Sequence[int] = self.tokenizer.encode(
            code, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        key = hashlib.sha256(json.dumps([code, ids]).encode()).hexdigest()
        path = self.folder / f"{self.language}-{analysis_version(self.language)}" / key[:2] / key[2:]
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(stored[_CHECKSUM_BYTES:]):
                return load(stored[_CHECKSUM_BYTES:])["table"]
        table = self._build(code)
        with suppress(OSError):  # a cache that is full or someone else's costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(uuid4().hex)
            try:
                content = save({"table": table})
                partial.write_bytes(_checksum(content) + content)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return table

    def _build(self, code: str) -> np.ndarray:
        try:
            graph = build_graph(code, self.language)
        except InputError:  # past the parser's limits: like the worst broken code, it gets a root alone
            graph = build_graph("", self.language)
        return tabulate(graph, self.tokenizer)
