"""What a file's name says that it holds, also where that is nothing we read."""

import re
from pathlib import PurePath

from peft_struct.analysis import language_of

CPP = "C++"
_OTHER_CODE = {
    CPP: ".cpp .cc .cxx .c++ .hpp .hh .hxx .h++ .ipp .tpp",
    "TypeScript": ".ts .tsx .mts .cts",
    "Rust": ".rs",
    "Kotlin": ".kt .kts",
    "Scala": ".scala",
    "Swift": ".swift",
    "Objective-C or MATLAB": ".m .mm",
    "CUDA": ".cu .cuh",
    "Cython": ".pyx .pxd",
    "Dart": ".dart",
    "Elixir": ".ex .exs",
    "Erlang": ".erl",
    "Clojure": ".clj .cljs",
    "F#": ".fs .fsx",
    "Fortran": ".f .f90",
    "Groovy": ".groovy",
    "Haskell": ".hs",
    "Julia": ".jl",
    "Lua": ".lua",
    "OCaml": ".ml",
    "Perl": ".pl .pm",
    "R": ".r",
    "Solidity": ".sol",
    "SQL": ".sql",
    "Visual Basic": ".vb",
    "Vue or Svelte": ".vue .svelte",
    "Zig": ".zig",
    "notebook": ".ipynb",
    "shell": ".sh .bash .zsh .ps1",
}
_KINDS = {suffix: kind for kind, suffixes in _OTHER_CODE.items() for suffix in suffixes.split()}
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_ONLY_IN_CPP = re.compile(
    r"^[ \t]*(template[ \t]*<|(using[ \t]+)?namespace[ \t]+\w|class[ \t]+\w|(public|private|protected):"
    r"|#include[ \t]*<\w+>)|\bstd::\w",
    re.MULTILINE,
)


def code_kind(path: PurePath) -> str | None:
    """One of our languages, or the name of another kind of code, or None for a file that is not code."""
    return language_of(path) or _KINDS.get(path.suffix.lower())


def is_cpp_header(path: PurePath, code: str) -> bool:
    """`.h` serves both languages. A header that asks whether it is C++ is written to compile as C too."""
    if path.suffix.lower() != ".h" or re.search(r"(ifdef|defined)[ (]+__cplusplus", code):
        return False
    return _ONLY_IN_CPP.search(_COMMENT.sub("", code)) is not None
