"""Build the graph of every code row in a CodeXGLUE folder, and count those that are partial.

python benchmarks/graph_coverage.py CODEXGLUE_FOLDER
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from peft_struct.analysis import LANGUAGES
from peft_struct.graph import build_graph

# Files, their language (None where it is the folder's name), and the JSON key that holds the code.
LAYOUT = [
    ("summarize/*/*.jsonl", None, "code"),
    ("translate/*.java", "java", None),
    ("translate/*.cs", "c_sharp", None),
    ("refine/*/*.buggy-fixed.*", "java", None),
    ("concode/*.json", "java", "code"),
    ("clone/data.jsonl", "java", "func"),
    ("defect/*.jsonl", "c", "func"),
]


def code_rows(folder: Path, every: int = 1) -> Iterator[tuple[str, str, str]]:
    """Each row's task, language and code."""
    for pattern, language, key in LAYOUT:
        for path in sorted(folder.glob(pattern)):
            with path.open(encoding="utf-8-sig") as file:
                lines = [line for line in file if line.strip()]
            for line in lines[::every]:
                yield (
                    pattern.split("/")[0],
                    language or path.parent.name,
                    json.loads(line)[key] if key else line,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("data", type=Path, help="a folder in CodeXGLUE's layout")
    counts: defaultdict[str, Counter] = defaultdict(Counter)
    for _, language, code in code_rows(parser.parse_args().data):
        graph = build_graph(code, language)
        counts[language].update(rows=1, partial=graph.partial)
    print("| Language | Rows | Partial |\n|---|---|---|")
    for language in LANGUAGES:
        if count := counts[language]:
            print(f"| {language} | {count['rows']:,} | {count['partial'] / count['rows']:.2%} |")


if __name__ == "__main__":
    main()
