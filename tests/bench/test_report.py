import io
import json
import re
import shutil
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from peft_struct.bench.report import print_report, sections, write_report
from peft_struct.bench.report.summary import Summary
from peft_struct.errors import InputError
from peft_struct.metrics import score

ROWS = 100
REFERENCES = [f"public int Get{n} ( ) {{ return {n} ; }}" for n in range(ROWS)]
SETTINGS = {"preset": "quick", "steps": 40, "tune": False, "num_virtual_tokens": 32, "beams": 10}
TRANSLATE = {
    "name": "translate:java-cs",
    "kind": "generation",
    "metrics": ["exact_match", "bleu"],
    "target_language": "c_sharp",
}


def right_on(count):
    return REFERENCES[:count] + ["public int Get ( ) { }"] * (ROWS - count)


def bench_folder(folder, methods, *, references=REFERENCES, source="int get();", data=(), **changes):
    """Write a folder as bench does. `methods` maps names to predictions, or an error, for each seed."""
    task, runs = changes.get("task", TRANSLATE), []
    for size, (method, seeds) in enumerate(methods.items(), 1):
        for seed, predictions in enumerate(seeds):
            run = {"method": method, "seed": seed, "learning_rate": 1e-3, "folder": f"run-{len(runs)}"}
            runs.append(run)
            if isinstance(predictions, str):
                run |= {"status": "failed", "error": predictions, "metrics": {}}
                run["loss_curve"] = [[1, 3.0], [2, 900.0], [3, None]]
                continue
            trained = method != "none"
            run |= {
                "status": "finished",
                "error": None,
                "metrics": score(task["metrics"], predictions, references, language=task["target_language"]),
                "trainable_parameters": 500_000 * size * trained,
                "total_parameters": 100_000_000,
                "adapter_bytes": 2_000_000 * size * trained,
                "peak_memory_bytes": 1_500_000_000 + 200_000_000 * seed,
                "train_seconds": 3725.0 * trained,
                "train_examples_per_second": 12.5 if trained else None,
                "predict_examples_per_second": 3.25,
                "loss_curve": [
                    [step, 3 / (1 + size * step / 20) + seed / 20] for step in range(40 * trained)
                ],
            }
            rows = [
                json.dumps(
                    {"source": source, "second": None, "reference": reference, "prediction": prediction}
                )
                for reference, prediction in zip(references, predictions, strict=True)
            ]
            (folder / run["folder"]).mkdir()
            (folder / run["folder"] / "predictions.jsonl").write_text("\n".join(rows) + "\n")
    results = {
        "format_version": 1,
        "created": "2026-01-01T00:00:00",
        "backbone": "plbart",
        "task": task,
        "settings": SETTINGS,
        "versions": {"torch": "2.11.0"},
        "hardware": {"cpu": "two cores"},
        "data": {
            "hashes": {"test": "ab" * 32},
            "rows": {"train": 10_295, "validation": 499, "test": len(references)},
            "notes": ["The test split has no answers."],
            "official_test": False,
            "cut": {"train": 17, "test": 3},
            "partly_parsed": 23,
            "train_test_overlap": {"inputs": 45, "rows": 3},
            "unwritable_targets": 0,
        }
        | dict(data),
        "signatures": {"bleu": "order:4"},
        "runs": runs,
        "tuning": [],
    }
    (folder / "results.json").write_text(json.dumps(results | changes))
    return folder


class Page(HTMLParser):
    """An HTML page's tags, and the text that a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.pieces.append(data)


def pages(folder):
    html = write_report(folder).read_text(encoding="utf-8")
    markdown = (folder / "report.md").read_text(encoding="utf-8")
    return Page(html), Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


def printed(folder, encoding="utf-8"):
    output = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_report(folder, Console(file=output, width=80, force_terminal=False))
    output.seek(0)
    return output.read()


def words(folder):
    return " ".join(printed(folder).split())


def test_every_form_gives_the_scores_costs_and_data(tmp_path):
    methods = {
        "none": [right_on(0)],
        "lora": [right_on(40), right_on(44)],
        "pass-tuning": [right_on(70), right_on(72)],
        "prefix": ["the loss diverged at step 3"],
    }
    tuning = [
        {
            "method": "lora",
            "learning_rate": 7e-4,
            "status": "finished",
            "metrics": {"exact_match": 8},
            "chosen": True,
        },
        {"method": "lora", "learning_rate": 0.5, "status": "failed", "metrics": {}, "chosen": False},
    ]
    folder = bench_folder(tmp_path, methods, tuning=tuning)
    html, markdown = pages(folder)
    for text in (html.text, markdown.text, words(folder)):
        for expected in (
            "translate:java-cs on plbart",
            "lora 2 42.00 ± 2.83",
            "A score without ± comes from one seed",
            "training steps: 40; learning rates not tuned",
            "pass-tuning +29.00",
            "prefix 0 of 1 failed failed",
            "prefix 0 the loss diverged at step 3",
            "lora 1,000,000 1.00% 4.0 MB 1.7 GB",
            "lora 1:02:05 12.50 3.25",
            "train 10,295, validation 499, test 100",
            "length limit train 17, test 3",
            "partly parsed 23",
            "also in train by input 45, by input and answer 3",
            "The test split has no answers.",
            "Training loss",
            REFERENCES[0],
        ):
            assert expected in text
    for page in (html, markdown):
        for expected in (
            "lora 0 0.001 - 40.00 1.5 GB",
            "lora 0.0007 8.00 chosen lora 0.5 failed",
            "settings.beams 10",
            "order:4",
            "ab" * 32,
        ):
            assert expected in page.text

    links = [
        attributes[name] for _, attributes in html.tags for name in ("src", "href") if name in attributes
    ]
    assert [link.split(",")[0] for link in links] == ["data:image/svg+xml;base64"] * 2
    images = [(folder / attributes["src"]).read_text() for tag, attributes in markdown.tags if tag == "img"]
    assert len(images) == 2
    assert all("pass-tuning" in image for image in images)
    assert "prefix (failed)" in images[1]


@pytest.mark.parametrize(
    ("ours", "lora", "verdict"),
    [
        ([70, 72], [40, 44], "ahead"),
        ([10, 12], [40, 44], "behind"),
        ([43, 44], [40, 44], "no clear difference"),
        ([30, 90], [40, 44], "no clear difference"),
        ([70], [40], "ahead on one seed"),
        ([70, 72], [40], "ahead on one seed"),
    ],
)
def test_a_win_is_claimed_only_where_the_interval_supports_it(tmp_path, ours, lora, verdict):
    methods = {"lora": list(map(right_on, lora)), "pass-tuning": list(map(right_on, ours))}
    assert re.search(
        rf"^pass-tuning .* to .*\d +{verdict} *$", printed(bench_folder(tmp_path, methods)), re.M
    )


def test_a_handful_of_rows_gives_no_verdict(tmp_path):
    methods = {"lora": [["x"] * 3], "pass-tuning": [REFERENCES[:3]]}
    text = words(bench_folder(tmp_path, methods, references=REFERENCES[:3]))
    assert "too few rows to say" in text
    assert "One seed" in text
    assert "±" not in text


def test_a_failed_seed_is_counted_and_a_failed_lora_is_no_baseline(tmp_path):
    text = words(bench_folder(tmp_path, {"lora": ["out of memory"], "bitfit": ["diverged", right_on(9)]}))
    assert "bitfit 1 of 2 9.00" in text
    assert "LoRA has no finished run" in text


def test_a_benchmark_with_no_finished_run_is_still_reported(tmp_path):
    folder = bench_folder(tmp_path, {"lora": ["out of memory"]})
    for text in (*(page.text for page in pages(folder)), words(folder)):
        assert "No run has finished" in text
        assert "out of memory" in text


@pytest.mark.parametrize(
    ("backbone", "official", "tokens", "figure"),
    [
        ("plbart", True, 32, "64.95"),
        ("uclanlp/plbart-base", True, 64, "64.68"),
        ("codet5", True, 32, "75.46"),
        ("plbart", False, 32, None),
        ("plbart", True, 8, None),
        ("codet5-small", True, 32, None),
        ("facebook/bart-base", True, 32, None),
    ],
)
def test_the_papers_figure_needs_its_backbone_and_split(tmp_path, backbone, official, tokens, figure):
    changes = {
        "backbone": backbone,
        "data": {"official_test": official},
        "settings": SETTINGS | {"num_virtual_tokens": tokens},
    }
    text = words(bench_folder(tmp_path, {"pass-tuning": [REFERENCES]}, **changes))
    assert ("Pass-Tuning paper" in text) == (figure is not None)
    assert re.findall(r"pass-tuning BLEU 100.00 (\S+)", text) == ([figure] if figure else [])


def test_users_text_stays_text(tmp_path):
    text = (
        '<script>x</script> <img src="y"> [bold]a[/] ![b](c) **d** __e__ `f` ~~g~~ | &amp; \\[ {{ 7*7 }} =1+1'
    )
    code = f"```\n# {text}\x1b[2J"
    methods = {"lora": [[code] * ROWS], "bitfit": [text]}
    folder = bench_folder(
        tmp_path, methods, source=code, backbone=text, data={"notes": [f"- {text}", "12. note"]}
    )
    for page, places in zip(pages(folder), (14, 13), strict=True):
        tags = [tag for tag, _ in page.tags]
        assert page.text.count(text) == places
        assert tags.count("img") == 2
        assert tags.count("h1") == 1
        assert not {"script", "a", "strong", "em", "s", "li"} & set(tags)
        assert "\x1b" not in page.text
    assert "\x1b" not in printed(folder)
    assert words(folder).count(text) == 5
    assert "\\x1b[2J" in words(folder)


def test_classes_are_shown_by_name(tmp_path):
    task = {
        "name": "clone",
        "kind": "pair",
        "metrics": ["f1"],
        "target_language": None,
        "labels": ["no", "clone"],
    }
    methods = {"lora": [[0] * 40], "full": [[1, 0] * 20]}
    text = words(bench_folder(tmp_path, methods, references=[1, 0] * 20, task=task))
    assert "reference clone lora, seed 0 no full, seed 0 clone" in text
    assert "F1 against LoRA" in text
    assert "full +100.00" in text


def test_codebleu_is_shown_with_its_parts(tmp_path):
    task = TRANSLATE | {"metrics": ["bleu", "codebleu"]}
    text = words(bench_folder(tmp_path, {"lora": [REFERENCES]}, task=task))
    assert "Syntax Data flow" in text
    assert "lora 100.00 100.00 100.00 - No reference has any data flow" in text


def test_the_widest_tables_fit_80_columns_with_no_figure_split(tmp_path):
    task = {
        "name": "x",
        "kind": "pair",
        "metrics": ["f1", "precision", "recall", "accuracy"],
        "target_language": None,
    }
    seeds = [[1, 1, 0, 0] * 10, [1, 0, 0, 0] * 10]
    folder = bench_folder(
        tmp_path, {"lora": seeds, "pass-tuning-random": seeds}, references=[1, 0, 1, 0] * 10, task=task
    )
    assert re.search(r"^pass-tuning-random +2( +\d+\.\d\d ± \d+\.\d\d){4}$", printed(folder), re.M)


def test_a_terminal_without_unicode_still_gets_the_report(tmp_path):
    folder = bench_folder(tmp_path, {"lora": [right_on(40)]}, source="// 注释")
    assert "\\u6ce8" in printed(folder, "cp1252")


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="format version 99"):
        print_report(bench_folder(tmp_path, {"lora": [REFERENCES]}, format_version=99))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-9], "line 100 is not a row"),
        (lambda text: text.split("\n", 1)[1], "different test rows"),
    ],
)
def test_damaged_predictions_are_named(tmp_path, damage, message):
    path = (
        bench_folder(tmp_path, {"lora": [REFERENCES], "full": [REFERENCES]}) / "run-1" / "predictions.jsonl"
    )
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=f"run-1.*{message}"):
        print_report(tmp_path)


@pytest.mark.parametrize("deleted", [["lora"], ["full"], ["lora", "full"]])
def test_a_run_whose_folder_was_deleted_keeps_its_score(tmp_path, deleted):
    bench_folder(tmp_path, {"lora": [REFERENCES], "full": [REFERENCES]})
    for run in json.loads((tmp_path / "results.json").read_text())["runs"]:
        if run["method"] in deleted:
            shutil.rmtree(tmp_path / run["folder"])
    summary = Summary(tmp_path)
    scores, _, against_lora, *_ = sections.findings(summary)
    assert [row[0] for row in scores.rows] == ["lora", "full"]
    assert against_lora.notes == [
        f"Not compared, since a run's predictions were deleted: {', '.join(deleted)}."
    ]
    assert bool(sections.samples(summary)) == (len(deleted) == 1)
