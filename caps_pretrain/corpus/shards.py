"""A finished corpus: Arrow shards under data/, and corpus.json, which lists them."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caps_pretrain.targets import TARGET_VERSION
from peft_struct.errors import InputError
from peft_struct.storage import read_json, replacing

FORMAT_VERSION = 1
RECORD = "corpus.json"
SKIPPED = "skipped.txt"
COLUMNS = ("language", "origin", "repository", "chars", "code", "token_types", "sememes", "dependencies")
SHARD_ROWS = 50_000
_GROUP_ROWS = 250


@dataclass(frozen=True)
class Corpus:
    """`record` is the content of corpus.json, which docs/caps.md describes."""

    folder: Path
    record: dict[str, Any]

    @property
    def languages(self) -> list[str]:
        return list(self.record["languages"])

    def rows(self, split: str, language: str) -> Any:
        """A memory-mapped `datasets.Dataset`, or an empty list."""
        import datasets

        part = self.record["languages"][language]
        shards = []
        for name in part["shards"][split]:
            try:
                shards.append(datasets.Dataset.from_file(str(self.folder / name)))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{self.folder / name} is missing or damaged; build the corpus again"
                ) from error
        if sum(map(len, shards)) != part[split]:
            raise InputError(
                f"{self.folder}: the {split} shards of {language} lack rows; build the corpus again"
            )
        return datasets.concatenate_datasets(shards) if shards else []

    def describe(self) -> list[str]:
        lines = []
        for language, part in self.record["languages"].items():
            held = f"by {part['held_out_by']}" if part["held_out_by"] else "as there are too few files"
            lines.append(
                f"{language}: {part['train']:,} functions for training and {part['validation']:,} held out "
                f"({held}); {part['cut']:,} were cut at a statement."
            )
        for reason, skipped in self.record["skipped"].items():
            lines.append(f"Skipped {skipped['count']:,} ({reason}), such as {skipped['first']}")
        if self.record["skipped"]:
            lines.append(f"{self.folder / SKIPPED} names them all.")
        return lines


def is_corpus(path: str | Path) -> bool:
    return (Path(path) / RECORD).is_file()


def open_corpus(folder: str | Path) -> Corpus:
    folder = Path(folder)
    record = read_record(folder)
    if "languages" not in record:
        raise InputError(f"{folder} is not finished; run the `caps-pretrain build` that made it again")
    return Corpus(folder, record)


def read_record(folder: Path) -> dict[str, Any]:
    record = read_json(folder / RECORD, FORMAT_VERSION, ("target_version", "settings"))
    if record["target_version"] > TARGET_VERSION:
        raise InputError(
            f"{folder} holds targets of version {record['target_version']}, and this release reads up to "
            f"{TARGET_VERSION}; upgrade peft-struct"
        )
    return record


def write_shards(folder: Path, split: str, language: str, rows: sqlite3.Cursor) -> list[str]:
    """Returns the names of the shards, relative to `folder`."""
    import pyarrow

    schema = pyarrow.schema({name: "int32" if name == "chars" else "string" for name in COLUMNS})
    (folder / "data").mkdir(exist_ok=True)
    names: list[str] = []
    group = rows.fetchmany(_GROUP_ROWS)
    while group:
        names.append(f"data/{split}-{language}-{len(names):05}.arrow")
        with (
            replacing(folder / names[-1]) as partial,
            partial.open("wb") as file,
            pyarrow.ipc.new_stream(file, schema) as writer,
        ):
            written = 0
            while group and written < SHARD_ROWS:
                writer.write_batch(pyarrow.record_batch(list(zip(*group, strict=True)), schema=schema))
                written += len(group)
                group = rows.fetchmany(_GROUP_ROWS)
    return names
