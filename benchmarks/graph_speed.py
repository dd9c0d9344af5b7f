"""What a code graph costs, against a bare parse and as the source grows. Times are CPU time.

    python benchmarks/graph_speed.py [--data CODEXGLUE_FOLDER] [--sources FOLDER ...] [--no-growth]

Without --data or --sources, the comparison with a bare parse uses the test fixtures.
"""

import argparse
import gc
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tree_sitter
from graph_coverage import code_rows, source_files

from peft_struct.analysis import LANGUAGES, grammar_of, language_of
from peft_struct.analysis.reading import ways_to_read
from peft_struct.graph import build_graph

TURNS = 6  # the first only warms up
FIXTURES = Path(__file__).parent.parent / "tests" / "analysis" / "fixtures"


def repeat(template: str, n: int) -> str:
    return "".join(template.replace("@@", str(i + 1)).replace("@", str(i)) for i in range(n))


def method(body: str) -> str:
    return f"int f(int a, int v0) {{ int x = 0; {body} return x; }}"


# Sources whose true edges grow in step with n, each with its language and its smaller n.
SHAPES: dict[str, tuple[str, int, Callable[[int], str]]] = {
    "functions": (
        "python",
        500,
        lambda n: repeat("def f@(a):\n    if a:\n        a += 1\n    return a\n", n),
    ),
    "statements": ("python", 2000, lambda n: "def f(v0):\n" + repeat("    v@@ = v@ + 1\n", n)),
    "branches": ("java", 1000, lambda n: method(repeat("if (a > x) x = 1; else x = 2;\n", n))),
    "long-lived variables": (
        "java",
        1000,
        lambda n: method(repeat("int w@ = 0; if (a > 0) w@ = 1;\n", n) + repeat("g(w@);\n", n)),
    ),
    "early returns": ("go", 1000, lambda n: "func f(a int) {\n" + repeat("if a > @ { return }\n", n) + "}"),
    "cases that fall through": (
        "c",
        1000,
        lambda n: method("switch (a) {" + repeat("case @: g(a);\n", n) + "}"),
    ),
    "closures": ("javascript", 1000, lambda n: repeat("let v@ = 0; g(() => { v@ = 1; }); g(v@);\n", n)),
    "operator chain": ("php", 1000, lambda n: "$x = $a" + " && $a" * n + ";"),
    "else-if chain": ("c_sharp", 200, lambda n: method(repeat("if (a == @) x = @; else ", n) + "x = 1;")),
    "nested ifs": ("java", 200, lambda n: method(repeat("if (v@ > 0) { int v@@ = v@;", n) + "}" * n)),
    "nested loops": (
        "javascript",
        200,
        lambda n: "function f(a) {" + repeat("while (a) { g(v@); ", n) + repeat("v@ = 1; }", n) + "}",
    ),
    "nested try": ("java", 200, lambda n: method("try { g(x);" * n + "} finally { g(x); }" * n)),
    "nested finally": ("java", 200, lambda n: method("try { g(x); } finally {" * n + "}" * n)),
    "nested functions": ("javascript", 200, lambda n: repeat("function f@(v@) { g(v0, v@);", n) + "}" * n),
    "shadowing": (
        "rust",
        500,
        lambda n: "fn f(x: u8) {" + repeat('let x = x + @; print!("{x}");\n', n) + "}",
    ),
    "methods": (
        "cpp",
        500,
        lambda n: "struct A { int n; };" + repeat("int A::f@(int a) { T b(a); return n; }\n", n),
    ),
    "overloads": (
        "typescript",
        500,
        lambda n: repeat("function f@(a: T): T; function f@(a) { return a && a!.b }\n", n),
    ),
    "nested blocks": ("ruby", 200, lambda n: "v0 = 1\n" + repeat("v@.each do |v@@|\n", n) + "end\n" * n),
}


def seconds(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        gc.collect()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def against_bare_parse(language: str, sources: list[str]) -> str:
    texts = [source.encode() for source in sources]
    ways = [next(ways_to_read(text, grammar_of(language))) for text in texts]
    parsers = {dialect: tree_sitter.Parser(dialect) for dialect, _ in ways}
    wrapped = [
        (parsers[dialect], text.join(wrapper)) for text, (dialect, wrapper) in zip(texts, ways, strict=True)
    ]

    def parse_and_visit() -> None:
        for parser, text in wrapped:
            pending = [parser.parse(text).root_node]
            while pending:
                pending += pending.pop().children

    def build() -> None:
        for source in sources:
            build_graph(source, language)

    # They take turns, so that other work on the machine slows both alike.
    turns = [(seconds(parse_and_visit, 1), seconds(build, 1)) for _ in range(TURNS)]
    bare, full = map(sum, zip(*turns[1:], strict=True))
    return f"| {language} | {full / bare:.1f} | {sum(map(len, texts)) * (TURNS - 1) / full / 1000:,.0f} |"


def growth(name: str) -> str:
    language, n, make = SHAPES[name]
    small, large = (partial(build_graph, make(size), language) for size in (n, 10 * n))
    assert not small().partial
    ratios = seconds(large) / seconds(small), peak_bytes(large) / peak_bytes(small)
    return f"| {name} | {n:,} to {10 * n:,} | {ratios[0]:.1f} | {ratios[1]:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--data", type=Path, help="a folder in CodeXGLUE's layout")
    parser.add_argument("--sources", type=Path, nargs="+", default=[], help="folders of source code")
    parser.add_argument("--rows", type=int, default=500, help="how many rows or files of a language to time")
    parser.add_argument("--no-growth", action="store_true", help="only compare with a bare parse")
    options = parser.parse_args()
    sources = defaultdict(list)
    for _, language, code in code_rows(options.data) if options.data else ():
        sources[language].append(code)
    for language, code in (file for folder in options.sources for file in source_files(folder)):
        sources[language].append(code)
    if not sources:
        for path in sorted(FIXTURES.iterdir()):
            sources[language_of(path)] += [path.read_text(encoding="utf-8")] * 20

    print("| Language | Times a bare parse and visit | kB a second |\n|---|---|---|")
    for language in LANGUAGES:
        if rows := sources[language]:
            print(against_bare_parse(language, rows[:: max(1, len(rows) // options.rows)]))
    if options.no_growth:
        return
    print("\n| Ten times the | n | Time | Memory |\n|---|---|---|---|")
    for name in SHAPES:
        print(growth(name))


if __name__ == "__main__":
    main()
