"""Predictions as a patch that `git apply` takes."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from peft_struct.analysis.decoding import decode_source, source_encoding
from peft_struct.data.source_edits import Edit, SourceFile
from peft_struct.errors import InputError
from peft_struct.tasks import Task, prepare_source

if TYPE_CHECKING:
    from peft_struct.inference.predictor import Prediction


def require_patchable(task: Task) -> None:
    if not (task.summarizes or (task.source_language and task.source_language == task.target_language)):
        raise InputError(
            f"a patch needs an adapter that summarizes code or edits it, and this one is for {task.name}"
        )


def file_patches(
    predictions: Iterable["Prediction"], task: Task, inputs: Path, note: Callable[[str], None]
) -> Iterator[bytes]:
    """A diff for each file that changes. `note` is told of each prediction that cannot be applied."""
    require_patchable(task)
    root = _root(inputs)
    for path, group in groupby(predictions, lambda each: each.path):
        own = list(group)
        if path is None or not Path(path).is_file():
            note(f"Left out {own[0].name}: a patch needs a function in a source file.")
        elif diff := _diff(Path(path).resolve().relative_to(root), *_versions(Path(path), own, task, note)):
            yield diff


def _versions(
    path: Path, predictions: list["Prediction"], task: Task, note: Callable[[str], None]
) -> tuple[bytes, bytes]:
    """The file as it is, and with the predictions."""
    stored, language = path.read_bytes(), str(task.source_language)
    file = SourceFile(decode_source(stored, language), language)
    encoding, changes = source_encoding(stored, language), []
    for each in predictions:
        try:
            changes.append((each.name, _edits(file, each, task)))
        except InputError as error:
            note(f"Left out {each.name}: {error}.")
    is_sound = file.keeps_code if task.summarizes else file.keeps_parsing

    def sound(part: list[tuple[str, list[Edit]]]) -> list[Edit]:
        edits = [edit for _, own in part for edit in own]
        if not edits or is_sound(edits):
            return edits
        if len(part) == 1:
            note(f"Left out {part[0][0]}: it would change how the code around it is read.")
            return []
        return sound(part[: len(part) // 2]) + sound(part[len(part) // 2 :])

    # Only Python has other encodings, and its strings read these escapes back.
    return stored, file.edited(sound(changes)).encode(encoding, "backslashreplace")


def _edits(file: SourceFile, found: "Prediction", task: Task) -> list[Edit]:
    function = file.function(int(found.name.rpartition(":")[2]), found.function or "")
    if function is None or prepare_source(task, function.code) != found.source:
        raise InputError("the file has changed, or has a function of that name on the same line")
    if found.unfinished:
        raise InputError("the prediction is unfinished")
    if task.summarizes:
        return [] if function.is_documented else [file.documenting(function, found.prediction)]
    if found.cut:
        raise InputError("the model saw only the start of the function")
    return file.replacing(function, found.prediction)


def _diff(path: Path, old: bytes, new: bytes) -> bytes:
    old_name, new_name = (_quoted(side + os.fsencode(path.as_posix())) for side in (b"a/", b"b/"))
    lines = difflib.diff_bytes(
        difflib.unified_diff, list(BytesIO(old)), list(BytesIO(new)), old_name, new_name
    )
    body = b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
    return body and b"diff --git %s %s\n%s" % (old_name, new_name, body)


def _root(inputs: Path) -> Path:
    """That of their repository, or else the working folder, or else the file system's."""
    path = inputs.resolve()
    folders = [path, *path.parents]
    roots = [*(folder for folder in folders if (folder / ".git").exists()), Path.cwd(), folders[-1]]
    return next(root for root in roots if path.is_relative_to(root))


def _quoted(name: bytes) -> bytes:
    """As git writes a name with unusual characters."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped
