"""Graph tables on disk, so that a text is analysed once for all epochs, runs and processes."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from peft_struct.analysis import resolve_language
from peft_struct.graph.code_graph import build_graph
from peft_struct.graph.table import tabulate

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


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
        try:
            return load(path.read_bytes())["table"]
        except (FileNotFoundError, SafetensorError):
            table = self._build(code)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(save({"table": table}))
        Path(file.name).replace(path)
        return table

    def _build(self, code: str) -> np.ndarray:
        return tabulate(build_graph(code, self.language), self.tokenizer)
