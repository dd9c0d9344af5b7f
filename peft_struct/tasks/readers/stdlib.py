"""The running Python's standard library: its functions, and the task of summarising them."""

import ast
import platform
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from peft_struct.data.splitting import hold_out, squeeze
from peft_struct.data.summaries import first_sentence
from peft_struct.errors import InputError
from peft_struct.tasks.records import Example, Task, TaskData

# Tests, tables of data, and the packages that many distributions leave out or ship separately.
_SKIPPED = {
    *("test", "tests", "idle_test", "encodings", "pydoc_data"),
    *("distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtle", "turtledemo"),
}
_MAX_LINES = 40
STDLIB = f"the standard library of Python {platform.python_version()}"


def stdlib_files() -> Iterator[tuple[str, Path]]:
    """Each source file, after its top-level module."""
    root = Path(sysconfig.get_path("stdlib"))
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


def stdlib_functions() -> Iterator[tuple[str, str, ast.FunctionDef | ast.AsyncFunctionDef, Path]]:
    """Each function's top-level module, its code from `def` on, its node and its file."""
    files = list(stdlib_files())
    if not files:
        raise InputError(
            "the standard library has no Python sources to mine; choose a data set with --task or --data"
        )
    for module, path in files:
        # Python's own parser reads the whole library several times faster than `find_functions` would.
        try:
            text = path.read_text(encoding="utf-8-sig")
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(text).body
        except (SyntaxError, UnicodeDecodeError):
            continue
        lines = text.split("\n")
        for node in _functions(body):
            yield module, "\n".join(lines[node.lineno - 1 : node.end_lineno]), node, path


def read_stdlib(task: Task) -> TaskData:
    seen: set[str] = set()
    keyed, root = [], sysconfig.get_path("stdlib")
    for module, code, node, path in stdlib_functions():
        summary = first_sentence(ast.get_docstring(node, clean=False) or "")
        if summary is None or all(isinstance(statement, ast.Pass | ast.Raise) for statement in node.body[1:]):
            continue
        lines, docstring = code.split("\n"), node.body[0]
        del lines[docstring.lineno - node.lineno : (docstring.end_lineno or 0) - node.lineno + 1]
        marks = {squeeze("".join(lines)), squeeze(summary).casefold()}
        if len(lines) <= _MAX_LINES and seen.isdisjoint(marks):
            origin = f"{path.relative_to(root).as_posix()}:{node.lineno}"
            keyed.append((module, Example(code.lstrip(), summary, origin=origin)))
            seen |= marks
    train, validation, test = hold_out(keyed, 2, "modules with documented functions")
    note = f"{len(keyed):,} functions were mined from {STDLIB}, and split by module."
    return TaskData(task, train, validation, test, [note])
