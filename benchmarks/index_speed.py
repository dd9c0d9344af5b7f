"""Building, saving, loading and searching a large retrieval index.

python benchmarks/index_speed.py FOLDER [--language python] [--rows 250000]

The rows are the distinct functions of FOLDER, and the last 1,000 are the queries. If it has too few, the rest
are copies with other local names. Memory is the most that the process grew by, the index's text included.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from peft_struct import RetrievalIndex
from peft_struct.data.sources import language_functions
from peft_struct.progress import Monitor
from peft_struct.training.memory import PeakMemory

QUERIES = 1000


def rows_from(functions: list[str]) -> Iterator[tuple[str, str]]:
    for copy in count():
        for code in functions:
            yield code.replace("_", f"_{'x' * copy}") if copy else code, " ".join(code.split()[:12])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--language", default="python")
    parser.add_argument("--rows", type=int, default=250_000)
    given = parser.parse_args()
    language, found = language_functions(given.folder, given.language, [], Monitor(quiet=True), True)
    functions = list(dict.fromkeys(function.code for _, function in found))
    functions = [functions[number] for number in np.random.default_rng(0).permutation(len(functions))]
    print(f"{len(functions):,} functions, of {np.mean(list(map(len, functions))):.0f} characters on average")
    times = [time.perf_counter()]
    with TemporaryDirectory() as scratch:
        with PeakMemory(torch.device("cpu")) as memory:
            index = RetrievalIndex(islice(rows_from(functions[:-QUERIES]), given.rows), language)
            index.nearest(functions[-1])
            times.append(time.perf_counter())
            for code in functions[-QUERIES:]:
                index.nearest(code)
            times.append(time.perf_counter())
            index.save(path := Path(scratch, "index.parquet"))
            times.append(time.perf_counter())
            peak = memory.bytes
        RetrievalIndex.load(path).nearest(functions[-1])
        built, searched, saved, loaded = np.diff([*times, time.perf_counter()])
        print(
            f"{len(index):,} rows indexed in {built:.0f} s and {peak / 1e9:.2f} GB; "
            f"{QUERIES / searched:.0f} queries a second; saved in {saved:.1f} s, as "
            f"{path.stat().st_size / 1e6:.0f} MB; loaded in {loaded:.1f} s"
        )


if __name__ == "__main__":
    main()
