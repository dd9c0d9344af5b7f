"""Build the graph of every code row or source file in some folders, and count those that are partial.

    python benchmarks/graph_coverage.py [DATA_FOLDER] [--sources FOLDER ...]

DATA_FOLDER is in CodeXGLUE's layout, and may have HumanEvalPack's files in `humanevalpack`. Of a source
folder, the language with the most files is read, each file whole and each function alone.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from peft_struct.analysis import LANGUAGES
from peft_struct.data.functions import find_functions
from peft_struct.data.sources import file_kinds, read_source
from peft_struct.errors import InputError
from peft_struct.graph import build_graph

# Files, their language (None where it is the folder's name), and the JSON keys that hold the code.
LAYOUT = [
    ("summarize/*/*.jsonl", None, ["code"]),
    ("translate/*.java", "java", []),
    ("translate/*.cs", "c_sharp", []),
    ("refine/*/*.buggy-fixed.*", "java", []),
    ("concode/*.json", "java", ["code"]),
    ("clone/data.jsonl", "java", ["func"]),
    ("defect/*.jsonl", "c", ["func"]),
    ("humanevalpack/cpp.jsonl", "cpp", ["declaration", "canonical_solution"]),
    ("humanevalpack/rust.jsonl", "rust", ["declaration", "canonical_solution"]),
]


def code_rows(folder: Path, every: int = 1) -> Iterator[tuple[str, str, str]]:
    """Each row's task, language and code."""
    for pattern, language, keys in LAYOUT:
        for path in sorted(folder.glob(pattern)):
            with path.open(encoding="utf-8-sig") as file:
                lines = [line for line in file if line.strip()]
            for line in lines[::every]:
                code = "".join(map(json.loads(line).get, keys)) if keys else line
                yield pattern.split("/")[0], language or path.parent.name, code


def source_files(folder: Path) -> Iterator[tuple[str, str]]:
    """The language and text of each file that training would read."""
    kinds = file_kinds(folder)
    [(language, _)] = Counter(kind for kind in kinds.values() if kind in LANGUAGES).most_common(1)
    for file in (file for file, kind in kinds.items() if kind == language):
        with suppress(InputError):  # too large, or not UTF-8
            yield language, read_source(folder / file, language, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("data", type=Path, nargs="?", help="a folder in CodeXGLUE's layout")
    parser.add_argument("--sources", type=Path, nargs="+", default=[], help="folders of source code")
    options = parser.parse_args()
    partial: defaultdict[tuple[str, str], list[bool]] = defaultdict(list)
    for _, language, code in code_rows(options.data) if options.data else ():
        partial[language, "rows"].append(build_graph(code, language).partial)
    for language, code in (file for folder in options.sources for file in source_files(folder)):
        partial[language, "files"].append(build_graph(code, language).partial)
        functions = (function.code for function in find_functions(code, language))
        partial[language, "functions"] += [build_graph(function, language).partial for function in functions]
    print("| Language | Graphs | Partial |\n|---|---|---|")
    for (language, unit), flags in sorted(partial.items()):
        print(f"| {language} | {len(flags):,} {unit} | {sum(flags) / max(1, len(flags)):.2%} |")


if __name__ == "__main__":
    main()
