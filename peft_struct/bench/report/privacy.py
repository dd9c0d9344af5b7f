"""A report gets passed around, so it has names where results.json has paths."""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

_FOLDERS = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:|~)?[/\\](?:[^\s/\\]+[/\\])+")


def shorten_paths(text: str, known: Iterable[str | None]) -> str:
    """Cut each absolute path in `text` to its last part. Only the `known` ones can be told to hold spaces."""
    # Windows paths may use either separator, so this class reads those of every system.
    for path in sorted(
        (path for path in known if path and PureWindowsPath(path).root), key=len, reverse=True
    ):
        text = text.replace(path, PureWindowsPath(path).name)
    return _FOLDERS.sub("", text)


def hide_paths(results: dict[str, Any], folder: Path) -> None:
    """Shorten the paths in the settings, notes and errors."""
    settings = results["settings"]
    known = (results["backbone"], settings.get("data"), str(folder.resolve()))
    results["data"]["notes"] = [shorten_paths(note, known) for note in results["data"]["notes"]]
    places = [(results, "backbone"), (settings, "backbone"), (settings, "data")]
    for record, key in [*places, *((run, "error") for run in results["runs"])]:
        if record.get(key):
            record[key] = shorten_paths(record[key], known)
