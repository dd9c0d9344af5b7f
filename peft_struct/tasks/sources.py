"""A folder of source code: its files, as git would list them, and their documented functions."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from peft_struct.analysis import language_of
from peft_struct.errors import InputError
from peft_struct.tasks.catalog import summarization
from peft_struct.tasks.functions import Function, find_functions, strip_documentation
from peft_struct.tasks.lines import iter_lines
from peft_struct.tasks.records import Example, Splits
from peft_struct.tasks.splitting import hold_out, squeeze
from peft_struct.tasks.summaries import first_sentence

MAX_FILE_BYTES = 1_000_000
_INSTALLED = {"node_modules", "site-packages"}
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


def source_files(folder: Path) -> list[Path]:
    """The files in any of the eight languages, relative to `folder` and sorted.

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
            elif path.is_file() and language_of(path):
                found.append(path.relative_to(root))
    return sorted(found, key=Path.as_posix)


def functions_in(code: str, language: str, name: str | Path) -> list[Function]:
    try:
        return list(find_functions(code, language))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _read_functions(path: Path, language: str) -> list[Function]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: over {MAX_FILE_BYTES:,} bytes, so probably generated")
    return functions_in("\n".join(iter_lines(path)), language, path)


def folder_functions(
    folder: Path, files: list[Path], language: str, notes: list[str]
) -> Iterator[tuple[Path, Function]]:
    """The functions of those `files` that are in `language`. Files that cannot be read go into `notes`."""
    failures = []
    for file in files:
        if language_of(file) == language:
            try:
                yield from ((file, function) for function in _read_functions(folder / file, language))
            except (InputError, OSError) as error:
                failures.append(str(error))
    notes += [f"Skipped {failure}." for failure in failures[:5]]
    if len(failures) > 5:
        notes.append(f"Skipped {len(failures) - 5} more files that could not be read.")


def language_functions(
    folder: Path, language: str | None, notes: list[str]
) -> tuple[str, Iterator[tuple[Path, Function]]]:
    """A language, by default that of most files, and the folder's functions in it."""
    files = source_files(folder)
    counts = Counter(language_of(file) for file in files)
    language = language or max(counts, key=counts.__getitem__, default=None)
    if language is None or not counts[language]:
        raise InputError(f"{folder}: no train file, and no {language or 'supported'} source files")
    if others := len(files) - counts[language]:
        notes.append(f"Only {language} was read; {others} source files in other languages were not.")
    return language, folder_functions(folder, files, language, notes)


def mine_folder(folder: Path, language: str | None) -> Splits:
    """Summarisation rows from a folder's documented functions, split by file."""
    notes: list[str] = []
    language, functions = language_functions(folder, language, notes)
    seen: set[str] = set()
    keyed = []
    for file, function in functions:
        if summary := first_sentence(function.documentation):
            code = strip_documentation(function.code, language)
            if squeeze(code) not in seen:
                seen.add(squeeze(code))
                keyed.append((file.as_posix(), Example(code, summary)))
    train, validation, test = hold_out(keyed, 2, f"{language} files with documented functions in {folder}")
    files = len({file for file, _ in keyed})
    mined = f"{len(keyed):,} documented functions were mined from {files:,} files, and split by file."
    return Splits(summarization(language), train, validation, test, [mined, *notes])
