"""What a file's name says that it holds, also where that is nothing we read."""

from pathlib import PurePath

from peft_struct.analysis import language_of

_OTHER_CODE = {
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


def code_kind(path: PurePath) -> str | None:
    """One of our languages, or the name of another kind of code, or None for a file that is not code."""
    return language_of(path) or _KINDS.get(path.suffix.lower())
