"""Times each command and public function on a small input, and on one ten times as large.

python benchmarks/interfaces.py BACKBONE CODE_BACKBONE DATA [NAME ...]

DATA is a CodeXGLUE folder. Its Java summaries give the rows and, as classes of ten methods, the source files.
BACKBONE writes summaries; CODE_BACKBONE, for CAPS, must be able to write code. A command's time includes
starting Python. NAMEs choose among the lines of the table.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from peft import get_peft_model

from peft_struct import GraphCollator, PassTuningConfig, initialize_prefix, load_backbone
from peft_struct.tasks import load_task

SMALL = 160  # functions


def write_inputs(rows: list[dict], folder: Path) -> None:
    methods = [f"/** {' '.join(row['docstring_tokens'])} */\n{row['code']}\n" for row in rows]
    (folder / "code").mkdir(parents=True)
    for start in range(0, len(rows), 10):
        (folder / "code" / f"C{start}.java").write_text(
            f"class C {{\n{''.join(methods[start : start + 10])}}}"
        )
    (folder / "One.java").write_text(f"class One {{\n{''.join(methods[::4])}}}")
    (folder / "inputs.jsonl").write_text(
        "".join(json.dumps({"source": row["code"]}) + "\n" for row in rows[::8])
    )
    for name, key in (("references", slice(None)), ("predictions", slice(None, -2))):
        lines = (
            json.dumps({name[:-1]: "\n".join(row["code"].split("\n")[key]) or ";"}) + "\n" for row in rows
        )
        (folder / f"{name}.jsonl").write_text("".join(lines))


def command(folder: Path, line: str) -> None:
    subprocess.run(
        [sys.executable, "-m", *line.split()],
        cwd=folder,
        env=os.environ | {"HF_ASSETS_CACHE": str(folder / "cache")},
        capture_output=True,
        check=True,
    )


def jobs(
    backbone: str, code_backbone: str, rows: list[dict], folder: Path
) -> dict[str, Callable[[], object]]:
    count, code = len(rows), [row["code"] for row in rows]
    model, tokenizer = load_backbone(backbone, "SEQ_2_SEQ_LM")
    model = get_peft_model(model, PassTuningConfig(task_type="SEQ_2_SEQ_LM"))
    collate = GraphCollator(tokenizer, "java", cache=folder / "graphs")
    lines = {
        "train": f"peft_struct train --backbone {backbone} --data code --max-steps {count // 32}"
        f" --target-length 24 --eval-limit {count // 40} --out adapter",
        "predict": "peft_struct predict adapter inputs.jsonl",
        "score": "peft_struct score --task refine:small --predictions predictions.jsonl"
        " --references references.jsonl",
        "graph": "peft_struct graph One.java --format html",
        "caps annotate": "caps_pretrain annotate One.java",
        "caps build": "caps_pretrain build code --out corpus",
        "caps train": f"caps_pretrain train corpus --backbone {code_backbone} --steps {count // 160}"
        " --batch-size 2 --max-length 256 --eval-rows 2 --out caps",
        "caps probe": f"caps_pretrain probe {code_backbone} --data code --pairs {count // 80}",
    }

    def epoch() -> list:
        return [collate(code[start : start + 8]) for start in range(0, count, 8)]

    return {name: partial(command, folder, line) for name, line in lines.items()} | {
        "mining a folder": partial(load_task, data=folder / "code"),
        "initialize_prefix": partial(initialize_prefix, model, tokenizer, code, "java"),
        "GraphCollator, first epoch": epoch,
        "GraphCollator, later epochs": epoch,
    }


def main(backbone: str, code_backbone: str, data: str, *names: str) -> None:
    with Path(data, "summarize/java/train.jsonl").open(encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    with TemporaryDirectory() as scratch:
        sizes = []
        for count in (SMALL, 10 * SMALL):
            write_inputs(rows[-count:], folder := Path(scratch, str(count)))
            sizes.append(jobs(backbone, code_backbone, rows[-count:], folder))
        for name in names or sizes[0]:
            times = []
            for size in sizes:
                start = time.perf_counter()
                size[name]()
                times.append(time.perf_counter() - start)
            print(f"| {name} | {times[0]:.2f} | {times[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
