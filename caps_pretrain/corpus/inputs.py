"""Everything that a corpus is built from, as one stream in an order that never changes."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from peft_struct.analysis import LANGUAGES, language_of, language_of_file, resolve_language
from peft_struct.data.file_kinds import code_kind
from peft_struct.data.sources import MAX_FILE_BYTES, count_kinds, file_kinds, read_source
from peft_struct.data.tables import Record, column_key, is_table, table_rows
from peft_struct.errors import InputError

# CodeSearchNet's releases hold the same function under several of these.
_SYNONYMS = ("code", "func_code_string", "whole_func_string", "original_string")
_FUNCTION_COLUMNS = (*_SYNONYMS, "func")
_FILE_COLUMN = "content"
_LANGUAGE_COLUMNS = ("language", "lang")
_REPOSITORY_COLUMNS = ("repo", "repository_name", "repo_name")
_PATH_COLUMNS = ("path", "func_path_in_repository")
_COLUMNS = (*_FUNCTION_COLUMNS, _FILE_COLUMN, *_LANGUAGE_COLUMNS, *_REPOSITORY_COLUMNS, *_PATH_COLUMNS)
_SPLIT_FILE = r"(?i)(?:.*[_.-])?(?:{})(?:[_.-].*)?\.(?:jsonl(?:\.gz|\.bz2|\.xz)?|parquet)"
TRAINING = ("train",)
HELD_OUT = ("test", "valid", "validation", "dev")
# CodeXGLUE gives some splits the extension of their language, as in test.java-cs.txt.java.
_CODE_SPLIT_FILE = re.compile(rf"({'|'.join(TRAINING + HELD_OUT)})\..+\.txt\.\w+")


class Text(NamedTuple):
    """One function or, if `is_file`, a file of them. `repository` is empty where it is not known."""

    origin: str
    code: str
    language: str
    repository: str
    file: str
    is_file: bool


class Skip(NamedTuple):
    """Something left out: the `reason` is counted, and the `name` says what and where."""

    reason: str
    name: str


def list_files(
    sources: Iterable[str | Path],
    splits: Sequence[str] = TRAINING,
    *,
    languages: Sequence[str] = (),
    passed_over: list[Skip] | None = None,
) -> dict[Path, str | None]:
    """The files to read, each with its language unless it is a table.

    Of a folder: its source code, and the tables of `splits`.

    `passed_over` gets the code in a language that is not ours. Where that is most of a folder's and the
    user named no `languages`, it is an error.

    Tables beside source code are never trained on, but they do count as held out: a data set often comes
    with a script, and that must not keep its test rows from being excluded.
    """
    files: dict[Path, str | None] = {}
    table = re.compile(_SPLIT_FILE.format("|".join(splits)))
    for source in map(Path, sources):
        if source.is_dir():
            kinds = file_kinds(source, languages)
            others = {source / file: kind for file, kind in kinds.items() if kind not in LANGUAGES}
            found: dict[Path, str | None] = {
                source / file: kind
                for file, kind in kinds.items()
                if kind in LANGUAGES and not _is_other_split(file, splits)
            }
            if passed_over is not None:
                if 0 < len(found) < len(others) and not languages:
                    raise InputError(
                        f"{source}: its files are {count_kinds(kinds.values())}, so most would be passed "
                        "over; name the languages to read with --language"
                    )
                passed_over += [Skip(f"{kind} file", str(file)) for file, kind in others.items()]
            if not found or splits != TRAINING:
                tables = (path for path in source.rglob("*") if table.fullmatch(path.name) and path.is_file())
                found |= {path: language_of(path) for path in sorted(tables)}
            if not found:
                rest = f"; its files are {count_kinds(others.values())}" if others else ""
                raise InputError(f"{source}: no source files, and no table such as {splits[0]}.jsonl{rest}")
            files |= found
        elif not source.exists():
            raise InputError(f"{source}: no such file or folder (a Hub data set goes after --hub)")
        elif language_of(source) or is_table(source):
            files[source] = language_of_file(source, languages)
        elif kind := code_kind(source):
            raise InputError(f"{source}: a {kind} file; the languages are {', '.join(LANGUAGES)}")
        else:
            raise InputError(f"{source}: neither source code nor a .jsonl, .jsonl.gz, .csv or .parquet file")
    return files


def _is_other_split(file: Path, splits: Sequence[str]) -> bool:
    match = _CODE_SPLIT_FILE.fullmatch(file.name.lower())
    return match is not None and match[1] not in splits


def fingerprint(files: Iterable[Path]) -> str:
    """Changes when a file is added, removed or edited, but not when it is only touched."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.resolve()}\0".encode(errors="replace"))
        try:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        except OSError:
            continue  # reading it fails again, and is then reported
    return digest.hexdigest()[:16]


def read_files(files: Mapping[Path, str | None], language: str | None) -> Iterator[Text | Skip]:
    """`files` are as `list_files` gives them, and `language` is that of rows which name none."""
    for file, own_language in files.items():
        # A name that is not UTF-8 could not be stored.
        name = str(file).encode(errors="replace").decode()
        try:
            if own_language:
                if file.stat().st_size > MAX_FILE_BYTES:
                    yield Skip("file too large", f"{name}: over {MAX_FILE_BYTES:,} bytes")
                else:
                    yield Text(
                        name, read_source(file, own_language, name), own_language, "", name, is_file=True
                    )
            else:
                for row in table_rows(file, _COLUMNS):
                    yield (
                        Skip("unreadable row", str(row))
                        if isinstance(row, InputError)
                        else _text(row, language)
                    )
        except InputError as error:
            yield Skip("unreadable file", str(error))
        except OSError as error:
            yield Skip("unreadable file", f"{name}: {error}")


def read_hub(name: str, language: str | None) -> Iterator[Text | Skip]:
    """The training split of the data set `ID` or `ID:CONFIG`."""
    import datasets

    identifier, _, config = name.partition(":")
    try:
        rows = datasets.load_dataset(identifier, config or None, split="train")
    # The failure may come from any of datasets, the Hub's client and its HTTP library.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot fetch {name} ({cause}); download its files and pass those") from error
    for number, row in enumerate(rows, 1):
        yield _text(_record(f"{name}, row {number}", row), language)


def _record(where: str, row: dict[str, object]) -> Record:
    return Record(where, {column_key(column): value for column, value in row.items()})


def _text(record: Record, language: str | None) -> Text | Skip:
    def cell(columns: tuple[str, ...]) -> str:
        return next((record.text(column) for column in columns if column in record), "")

    is_file = not any(column in record for column in _FUNCTION_COLUMNS)
    if is_file and _FILE_COLUMN not in record:
        return Skip("unreadable row", f"{record.where}: no column 'code'; {record.describe_columns()}")
    present = [column for column in (*_FUNCTION_COLUMNS, _FILE_COLUMN) if column in record]
    if len(present) > 1 and not set(present) <= set(_SYNONYMS):
        return Skip(
            "unreadable row", f"{record.where}: any of {', '.join(present)} could be the code; keep one"
        )
    try:
        code, named = cell((*_FUNCTION_COLUMNS, _FILE_COLUMN)), cell(_LANGUAGE_COLUMNS).strip()
        repository, path = cell(_REPOSITORY_COLUMNS).strip(), cell(_PATH_COLUMNS).strip()
    except InputError as error:
        return Skip("unreadable row", str(error))
    if not (named := named or language_of(path) or language or ""):
        return Skip("unknown language", f"{record.where}: the row names no language; pass --language")
    try:
        file = f"{repository}/{path}" if path else record.where
        return Text(record.where, code, resolve_language(named), repository, file, is_file)
    except InputError as error:
        return Skip("unknown language", f"{record.where}: {error}")
