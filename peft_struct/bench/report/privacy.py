"""A report gets passed around, so it has names where results.json has paths."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

_FOLDERS = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:|~)?[/\\](?:[^\s/\\]+[/\\])+")


def hide_paths(results: dict[str, Any], folder: Path) -> None:
    """Shorten each absolute path in the settings, notes and errors to its last part."""
    settings = results["settings"]
    given = (results["backbone"], settings.get("data"), str(folder.resolve()))
    # Windows paths may use either separator, so this class reads those of every system.
    known = sorted((path for path in given if path and PureWindowsPath(path).root), key=len, reverse=True)

    def shorten(text: Any) -> Any:
        if not isinstance(text, str):
            return text
        for path in known:  # first, since only these can be told to hold spaces
            text = text.replace(path, PureWindowsPath(path).name)
        return _FOLDERS.sub("", text)

    results["data"]["notes"] = list(map(shorten, results["data"]["notes"]))
    places = [(results, "backbone"), (settings, "backbone"), (settings, "data")]
    for record, key in [*places, *((run, "error") for run in results["runs"])]:
        if key in record:
            record[key] = shorten(record[key])
