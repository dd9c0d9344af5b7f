"""A folder of source code: its files, as git would list them, and their functions."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from peft_struct.analysis import LANGUAGES, decode_source, language_of_file
from peft_struct.analysis.shared_extensions import evident_languages
from peft_struct.data.file_kinds import code_kind
from peft_struct.data.functions import SourceFunction, find_functions, strip_documentation
from peft_struct.data.workers import map_items
from peft_struct.errors import InputError
from peft_struct.progress import Monitor

MAX_FILE_BYTES = 1_000_000
SKIPPED = "Skipped "
_INSTALLED = {"node_modules", "site-packages"}
Finder = Callable[[str, str], Iterator[Any]]  # `find_functions`, or one whose functions have more
_Rules = list[tuple[Path, GitIgnoreSpec]]


def _rules(base: Path, name: str = ".gitignore") -> _Rules:
    if not (base / name).is_file():
        return []
    # git matches bytes, and this is how Python spells a file name that is not UTF-8.
    text = (base / name).read_text(encoding="utf-8-sig", errors="surrogateescape")
    try:
        return [(base, GitIgnoreSpec.from_lines(text.split("\n")))]
    except ValueError as error:
        raise InputError(f"{base / name}: {error}") from None


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for base, spec in reversed(rules):  # the nearest file with an opinion decides
        verdict = spec.check_file(path.relative_to(base).as_posix() + ("/" if path.is_dir() else "")).include
        if verdict is not None:
            return verdict
    return False


def _inherited_rules(folder: Path) -> _Rules:
    """The rules that reach `folder` from the repository around it."""
    root = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
    if root is None:
        return []
    rules = _rules(root, ".git/info/exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            rules += _rules(parent)
    # A user who names an ignored folder, such as a clone under data/, wants it read.
    return [] if folder != root and _is_ignored(folder, rules) else rules


def code_files(folder: Path) -> list[Path]:
    """The files of code in any language, ours or not, relative to `folder` and sorted.

    Left out: what git ignores, hidden files and folders, installed packages and symbolic links.
    """
    root = folder.resolve()
    found = []
    waiting = [(root, _inherited_rules(root))]
    while waiting:
        current, rules = waiting.pop()
        rules = rules + _rules(current)
        for path in current.iterdir():
            if path.name.startswith(".") or path.is_symlink() or _is_ignored(path, rules):
                continue
            if path.is_dir():
                if path.name not in _INSTALLED and not (path / "pyvenv.cfg").exists():
                    waiting.append((path, rules))
            elif path.is_file() and code_kind(path):
                found.append(path.relative_to(root))
    return sorted(found, key=Path.as_posix)


def is_passed_over(file: Path) -> bool:
    """Whether a relative path leads through a hidden folder or an installed package."""
    return any(part.startswith(".") or part in _INSTALLED for part in file.parts)


def read_source(path: Path, language: str, name: str | Path, limit: int = MAX_FILE_BYTES) -> str:
    """A source file's text, with Unix line endings. Messages call it `name`."""
    with path.open("rb") as stream:
        source = stream.read(limit + 1)
    if len(source) > limit:
        raise InputError(f"{name}: over {limit:,} bytes, so probably generated")
    try:
        return source_text(source, language)
    except InputError as error:
        raise InputError(f"{name}, {error}") from None


def source_text(source: bytes, language: str) -> str:
    return decode_source(source, language).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def functions_in(code: str, language: str, name: str | Path, find: Finder = find_functions) -> list[Any]:
    try:
        return list(find(code, language))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def file_kinds(folder: Path, named: Collection[str | None] = ()) -> dict[Path, str]:
    """The kind of each file of code in `folder`. A `.h` file follows those `named`, or else the others."""
    files = code_files(folder)
    around = evident_languages(files)
    return {file: str(language_of_file(folder / file, named, around) or code_kind(file)) for file in files}


def count_kinds(kinds: Iterable[str]) -> str:
    """Such as `9 Kotlin, 3 javascript`."""
    return ", ".join(f"{count:,} {kind}" for kind, count in Counter(kinds).most_common())


def _file_functions(
    folder: Path, language: str, stripped: bool, find: Finder, file: Path
) -> list[SourceFunction] | str:
    """A file's functions, or why it cannot be read."""
    try:
        functions = functions_in(read_source(folder / file, language, file), language, file, find)
        return (
            [replace(each, code=strip_documentation(each.code, language)) for each in functions]
            if stripped
            else functions
        )
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"{file}: {error.strerror}"


def folder_functions(
    folder: Path,
    kinds: Mapping[Path, str],
    language: str,
    notes: list[str],
    monitor: Monitor,
    stripped: bool = False,
    find: Finder = find_functions,
) -> Iterator[tuple[Path, Any]]:
    """The functions of the files in `language`. `notes` gets the others, and the unreadable ones.

    `stripped` functions come without their docstrings and comments.
    """
    if others := count_kinds(kind for kind in kinds.values() if kind != language):
        notes.append(f"Only {language} was read. Files passed over: {others}.")
    failures, files = [], [file for file, kind in kinds.items() if kind == language]
    read = map_items(
        partial(_file_functions, folder, language, stripped, find), files, monitor, "reading files", weight=32
    )
    for functions, file in zip(read, files, strict=True):
        if isinstance(functions, str):
            failures.append(functions)
        else:
            yield from ((file, function) for function in functions)
    notes += [f"{SKIPPED}{failure}." for failure in failures[:5]]
    if len(failures) > 5:
        notes.append(f"{SKIPPED}{len(failures) - 5} more files that could not be read.")


def language_functions(
    folder: Path,
    language: str | None,
    notes: list[str],
    monitor: Monitor,
    stripped: bool,
    find: Finder = find_functions,
) -> tuple[str, Iterator[tuple[Path, Any]]]:
    """`folder_language`, and the functions in it."""
    chosen, kinds = folder_language(folder, language)
    return chosen, folder_functions(folder, kinds, chosen, notes, monitor, stripped, find)


def folder_language(folder: Path, language: str | None) -> tuple[str, dict[Path, str]]:
    """A language, by default the one that most of the folder's code is in, and each file's kind."""
    kinds = file_kinds(folder, [language])
    counts = Counter(kind for kind in kinds.values() if kind in LANGUAGES)
    chosen = language or max(counts, key=counts.__getitem__, default=None)
    if chosen is None or not counts[chosen]:
        found = f"; its files are {count_kinds(kinds.values())}" if kinds else ""
        raise InputError(f"{folder}: no train file, and no {chosen or 'supported'} source files{found}")
    if language is None and 2 * counts[chosen] <= len(kinds):
        raise InputError(
            f"{folder}: its files are {count_kinds(kinds.values())}, so most would be passed over; "
            f"choose one language with --language, among {', '.join(counts)}"
        )
    return chosen, kinds
