"""What the three CAPS targets cost, and whether a build's memory grows with the corpus.

    python benchmarks/caps_corpus.py python/train.jsonl java/train.jsonl

Takes what `caps-pretrain build` takes. Times are CPU time. Exits with 1 if a limit is missed. Unix only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import click
import tree_sitter

from caps_pretrain import annotate_all
from caps_pretrain.corpus.extraction import functions_of
from caps_pretrain.corpus.inputs import Text, list_files, read_files
from peft_struct.analysis import grammar_of

MAX_COST = 20
MAX_MEMORY_GROWTH = 1.25
PAPER_FUNCTIONS = 948_000


def parse_and_visit(parser: tree_sitter.Parser, code: str) -> None:
    cursor = parser.parse(code.encode()).walk()
    while cursor.node.type:
        if not cursor.goto_first_child():
            while not cursor.goto_next_sibling():
                if not cursor.goto_parent():
                    return


def seconds(work: Callable[[str], object], codes: list[str]) -> float:
    start = time.process_time()
    for code in codes:
        work(code)
    return time.process_time() - start


def build(functions: list[tuple[str, str]], count: int) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of building `count` functions in one process."""
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "train.jsonl")
        with rows.open("w", encoding="utf-8") as file:
            for number, (language, code) in enumerate(islice(cycle(functions), count)):
                # A statement of its own keeps a repeated function from being dropped as a duplicate.
                unique = (
                    f"{code}\nint n{number};"
                    if language in ("java", "c", "c_sharp")
                    else f"{code}\nn{number}();"
                )
                print(
                    json.dumps({"code": unique, "language": language, "repo": f"r{number // 50}"}), file=file
                )
        command = [
            sys.executable,
            "-m",
            "caps_pretrain",
            "build",
            rows,
            "--out",
            Path(folder, "out"),
            "--workers",
            "1",
        ]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise click.ClickException("the build failed")
        parts = json.loads(Path(folder, "out/corpus.json").read_text())["languages"].values()
        kept = sum(part["train"] + part["validation"] for part in parts)
    cpu, megabytes = (
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
    )
    click.echo(f"build of {count:,} functions ({kept:,} kept): {cpu:.1f} s, {megabytes:.0f} MB")
    return cpu, megabytes


@click.command()
@click.argument("sources", nargs=-1, required=True)
@click.option(
    "--functions", "count", default=2000, help="Size of the small build; the large one is ten times it."
)
def main(sources: tuple[str, ...], count: int) -> None:
    by_language = defaultdict(list)
    for text in read_files(list_files(sources), None):
        if isinstance(text, Text) and len(by_language[text.language]) < count:
            by_language[text.language] += [code for _, code in functions_of(text)]

    costs = []
    for language, codes in by_language.items():
        parser = tree_sitter.Parser(tree_sitter.Language(grammar_of(language).load()))
        # Without its tag, the grammar would read PHP as one piece of text.
        whole = [f"<?php class W {{ {code} }}" for code in codes] if language == "php" else codes
        bare = min(seconds(partial(parse_and_visit, parser), whole) for _ in range(3))
        targets = seconds(partial(annotate_all, language=language), codes)
        costs.append(targets / bare)
        click.echo(
            f"{language}: {len(codes):,} functions, parse and visit {1e3 * bare / len(codes):.2f} ms each, "
            f"three targets {1e3 * targets / len(codes):.2f} ms, {costs[-1]:.1f} times (limit {MAX_COST})"
        )

    in_turn = zip(
        *(cycle([(language, code) for code in codes]) for language, codes in by_language.items()), strict=True
    )
    functions = [function for turn in islice(in_turn, count // len(by_language)) for function in turn]
    (small_cpu, small_memory), (large_cpu, large_memory) = (
        build(functions, count),
        build(functions, 10 * count),
    )
    minutes = PAPER_FUNCTIONS * (large_cpu - small_cpu) / (9 * count) / 60
    click.echo(
        f"ten times the rows: {large_memory / small_memory:.2f} times the memory (limit {MAX_MEMORY_GROWTH})"
    )
    click.echo(f"projected for {PAPER_FUNCTIONS:,} functions: {minutes:.0f} CPU-minutes")
    sys.exit(max(costs) > MAX_COST or large_memory / small_memory > MAX_MEMORY_GROWTH)


if __name__ == "__main__":
    main()
