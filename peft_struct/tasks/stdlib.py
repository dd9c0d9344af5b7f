"""The task that needs no data set: summarising functions of the running Python's standard library."""

import ast
import platform
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from peft_struct.errors import InputError
from peft_struct.tasks.records import Example, Splits, Task
from peft_struct.tasks.splitting import hold_out, squeeze
from peft_struct.tasks.summaries import first_sentence

# Tests, tables of data, and the packages that many distributions leave out or ship separately.
_SKIPPED = {
    *("test", "tests", "idle_test", "encodings", "pydoc_data"),
    *("distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtle", "turtledemo"),
}
_MAX_LINES = 40


def _source_files(root: Path) -> Iterator[tuple[str, Path]]:
    for module in sorted(sys.stdlib_module_names - _SKIPPED):
        for path in [root / f"{module}.py", *sorted((root / module).rglob("*.py"))]:
            if path.is_file() and _SKIPPED.isdisjoint(path.relative_to(root).parts):
                # _pydecimal is the implementation of decimal, and belongs in the same split.
                yield module.removeprefix("_py").removeprefix("_"), path


def _functions(body: list[ast.stmt]) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node


def _documented(path: Path) -> Iterator[tuple[Example, str]]:
    """Each function with its summary, and its code apart from the docstring."""
    # Python's own parser reads the whole library several times faster than `find_functions` would.
    try:
        text = path.read_text(encoding="utf-8-sig")
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, UnicodeDecodeError):
        return
    lines = text.split("\n")
    for node in _functions(module.body):
        summary = first_sentence(ast.get_docstring(node, clean=False) or "")
        if summary is None or all(isinstance(statement, ast.Pass | ast.Raise) for statement in node.body[1:]):
            continue
        docstring, start = node.body[0], node.lineno - 1
        code = lines[start : docstring.lineno - 1] + lines[docstring.end_lineno : node.end_lineno]
        if len(code) <= _MAX_LINES:
            yield Example("\n".join(lines[start : node.end_lineno]).lstrip(), summary), "\n".join(code)


def read_stdlib(task: Task) -> Splits:
    root = Path(sysconfig.get_path("stdlib"))
    seen: set[str] = set()
    keyed = []
    for module, path in _source_files(root):
        for row, code in _documented(path):
            marks = {squeeze(code), squeeze(str(row.target)).casefold()}
            if seen.isdisjoint(marks):
                keyed.append((module, row))
                seen |= marks
    if not keyed:
        raise InputError(f"{root} holds no Python sources to mine; choose a data set with --task or --data")
    train, validation, test = hold_out(keyed, 2, "modules with documented functions")
    note = (
        f"{len(keyed):,} functions were mined from the standard library of Python "
        f"{platform.python_version()}, and split by module."
    )
    return Splits(task, train, validation, test, [note])
