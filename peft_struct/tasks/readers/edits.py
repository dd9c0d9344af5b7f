"""Each function before and after a commit, from a repository's history."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from peft_struct.analysis import grammar_of, may_be_in, parse
from peft_struct.analysis.functions import owners
from peft_struct.data.functions import SourceFunction, functions_of
from peft_struct.data.history import FileChange, changed_files, commits, contents
from peft_struct.data.sources import MAX_FILE_BYTES, folder_language, is_passed_over, source_text
from peft_struct.data.splitting import held_out_rows, squeeze
from peft_struct.data.workers import map_items
from peft_struct.errors import InputError
from peft_struct.progress import Monitor, printable
from peft_struct.tasks.records import Example, Task, TaskData

# A commit that changes more is a sweep: a new style, a renamed library, generated or copied code.
MOST_FILES, MOST_FUNCTIONS = 50, 50
_COMMITS_AT_ONCE = 32
_Functions = dict[tuple[str, ...], list[SourceFunction]]


def read_edits(task: Task, folder: Path, language: str | None, monitor: Monitor) -> TaskData:
    """The newest commits are the test split, and those before them the validation split."""
    history, language = commits(folder), folder_language(folder, language)[0]
    own = (
        [each for each in files if may_be_in(each.path, language) and not is_passed_over(each.path)]
        for files in changed_files(folder, history)
    )
    changes = list(filter(None, own))
    kept = [files for files in changes if len(files) <= MOST_FILES]
    chunks = [kept[start : start + _COMMITS_AT_ONCE] for start in range(0, len(kept), _COMMITS_AT_ONCE)]
    seen: set[tuple[str, str]] = set()
    groups, counts = [], Counter(sweeps=len(changes) - len(kept))
    for found, unread in map_items(
        partial(_mine, folder, language), chunks, monitor, "reading commits", weight=1000
    ):
        counts.update(unread=unread, sweeps=sum(len(rows) > MOST_FUNCTIONS for rows in found))
        for rows in found:
            # A change that was made again, as by a cherry-pick, would have its answer in an earlier split.
            new = {
                key: row for row in rows if (key := (squeeze(row.source), squeeze(row.target))) not in seen
            }
            if new and len(rows) <= MOST_FUNCTIONS:
                seen |= new.keys()
                groups.append(list(new.values()))
    notes = [f"{len(seen):,} changed functions were mined from {len(groups):,} commits, and split by time."]
    if counts["sweeps"]:
        notes.append(
            f"Left out {counts['sweeps']:,} commits that change over {MOST_FILES} files or functions."
        )
    if counts["unread"]:
        notes.append(f"Left out {counts['unread']:,} changes to files that are too large or cannot be read.")
    if len(groups) < 3:
        lack = f"{folder}: three commits must change a {language} function, and {len(groups)} do"
        raise InputError(
            " ".join([f"{lack}. If it is a shallow clone, run git fetch --unshallow.", *notes[1:]])
        )
    held: list[list[Example]] = []
    for earlier_splits in (2, 1):
        rows = []
        while len(groups) > earlier_splits and len(rows) < held_out_rows(len(seen)):
            rows = groups.pop() + rows
        held.insert(0, rows)
    train = [row for rows in groups for row in rows]
    return TaskData(
        replace(task, source_language=language, target_language=language), train, held[0], held[1], notes
    )


def _mine(folder: Path, language: str, chunk: list[list[FileChange]]) -> tuple[list[list[Example]], int]:
    """Each commit's rows, and how many files could not be read."""
    ids = list(dict.fromkeys(each for files in chunk for change in files for each in change[1:]))
    versions = {
        name: _functions(stored, language) for name, stored in contents(folder, ids, MAX_FILE_BYTES).items()
    }
    found, unread = [], 0
    for files in chunk:
        rows: list[Example] = []
        for path, *names in files:
            before, after = map(versions.get, names)
            if before is None or after is None:
                unread += 1
                continue
            rows += (
                Example(old.code, new.code, origin=printable(f"{path.as_posix()}:{old.line}"))
                for old, new in _pairs(before, after)
                if _layout_free(old.code, language) != _layout_free(new.code, language)
            )
        found.append(rows)
    return found, unread


def _functions(stored: bytes, language: str) -> _Functions | None:
    """By their names, and those of the classes that they are in."""
    try:
        tree = parse(source_text(stored, language), language)
    except InputError:
        return None
    found = defaultdict(list)
    for node, _, function in functions_of(tree):
        found[*owners(tree, node), function.name].append(function)
    return found


def _pairs(before: _Functions, after: _Functions) -> Iterator[tuple[SourceFunction, SourceFunction]]:
    """Of overloads that changed, those whose parameters match, or else the only one."""
    for name, functions in before.items():
        codes = [{each.code for each in side} for side in (functions, after.get(name, ()))]
        old = [each for each in functions if each.code not in codes[1]]
        new = [each for each in after.get(name, ()) if each.code not in codes[0]]
        for one in old:
            rivals, matches = (
                [each for each in side if len(old) == len(new) == 1 or _head(each) == _head(one)]
                for side in (old, new)
            )
            if len(rivals) == len(matches) == 1:
                yield one, matches[0]


def _head(function: SourceFunction) -> str:
    """Up to the end of its parameters."""
    start = function.code.find(function.name)
    return squeeze(function.code[start:].partition(")")[0])


def _layout_free(code: str, language: str) -> object:
    """In Python, indentation is not layout."""
    if not grammar_of(language).is_indented:
        return squeeze(code)
    try:
        return squeeze(code), parse(code, language).parents
    except InputError:
        return code
