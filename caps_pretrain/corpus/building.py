"""Building a corpus: annotate everything into a ledger, choose what to hold out, write the shards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from caps_pretrain.corpus.extraction import Recipe, extract, keys_of
from caps_pretrain.corpus.inputs import HELD_OUT, Skip, Text, fingerprint, list_files, read_files, read_hub
from caps_pretrain.corpus.ledger import Ledger, open_ledger
from caps_pretrain.corpus.shards import FORMAT_VERSION, RECORD, SKIPPED, Corpus, read_record, write_shards
from caps_pretrain.targets import TARGET_VERSION
from peft_struct.analysis import LANGUAGES, resolve_language
from peft_struct.data.workers import available_cores, ordered_map
from peft_struct.errors import InputError
from peft_struct.progress import Monitor, printable
from peft_struct.storage import claim, replacing, require_same, write_json

MAX_CHARS = 2000
VALIDATION_SHARE = 0.05
# What "all" meant to earlier releases. A corpus that one of them finished from the same files is kept.
_FIRST_LANGUAGES = list(LANGUAGES[: LANGUAGES.index("typescript")])
_LEDGER = ".ledger"
_JOB_CHARS = 50_000
_JOB_TEXTS = 1000


def build_corpus(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    hub: Sequence[str] = (),
    exclude: Sequence[str | Path] = (),
    languages: Sequence[str] = (),
    max_chars: int = MAX_CHARS,
    strip_comments: bool = False,
    abstract_names: bool = False,
    validation_share: float = VALIDATION_SHARE,
    workers: int | None = None,
    quiet: bool = False,
) -> Corpus:
    """Write the annotated functions of `sources` to the folder `out`, or go on with an interrupted build.

    Args:
        sources: Source folders and files, CodeSearchNet files, or folders of those.
        hub: Hub data sets as `ID` or `ID:CONFIG`. Only their training splits are read.
        exclude: Files and folders whose functions are kept out. Of a data set, the test and valid splits.
        languages: Read only these. A single one is also the language of rows that name none.
        max_chars: A longer function is cut at a statement, or else skipped.
        strip_comments: Remove comments and docstrings first.
        abstract_names: Leave the names of variables out of the sememes.
        validation_share: About this share of each language is held out, up to 2,000 functions.
        workers: Processes to annotate with; by default one for each core.
    """
    if max_chars < 1 or (workers is not None and workers < 1):
        raise InputError("--max-chars and --workers must be positive")
    if not 0 < validation_share <= 0.5:
        raise InputError(f"--validation-share must be above 0 and at most 0.5, not {validation_share}")
    named, passed_over = [resolve_language(language) for language in languages], list[Skip]()
    paths = [sources] if isinstance(sources, str | Path) else sources
    files = list_files(paths, languages=named, passed_over=passed_over)
    if not files and not hub:
        raise InputError("name a source folder, a CodeSearchNet file or, with --hub, a data set")
    excluded = list_files(exclude, HELD_OUT, languages=named)
    chosen = named or LANGUAGES
    recipe = Recipe(
        tuple(name for name in LANGUAGES if name in chosen), max_chars, strip_comments, abstract_names
    )
    settings = asdict(recipe) | {
        "languages": list(recipe.languages),
        "digest_of_sources": fingerprint(files),
        "hub": list(hub),
        "digest_of_excluded": fingerprint(excluded),
        "validation_share": validation_share,
    }
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "target_version": TARGET_VERSION,
        "settings": settings,
    }
    out, monitor = Path(out), Monitor(quiet=quiet)
    with claim(out, RECORD):
        if (out / RECORD).exists():
            record = read_record(out)
            if not named and "languages" in record and record["settings"]["languages"] == _FIRST_LANGUAGES:
                settings["languages"] = _FIRST_LANGUAGES
            require_same(out, record["settings"], settings)
        if "languages" not in record:
            write_json(out / RECORD, record)
            try:
                with open_ledger(out / _LEDGER) as ledger:
                    cores = workers or available_cores()
                    _annotate(ledger, files, hub, passed_over, excluded, recipe, cores, monitor)
                    record |= _finish(ledger, out, validation_share)
            except InputError:
                # With nothing worth resuming, the corrected command may have the same folder.
                with open_ledger(out / _LEDGER) as ledger:
                    is_empty = not ledger.counts()
                if is_empty:
                    (out / _LEDGER).unlink()
                    (out / RECORD).unlink()
                raise
            write_json(out / RECORD, record)
        (out / _LEDGER).unlink(missing_ok=True)
    corpus = Corpus(out, record)
    for line in corpus.describe():
        monitor.note(line)
    return corpus


def _annotate(
    ledger: Ledger,
    files: Mapping[Path, str | None],
    hub: Sequence[str],
    passed_over: list[Skip],
    excluded: Mapping[Path, str | None],
    recipe: Recipe,
    workers: int,
    monitor: Monitor,
) -> None:
    work = partial(extract, recipe=recipe)
    language = recipe.languages[0] if len(recipe.languages) == 1 else None
    done = ledger.jobs_done
    if done:
        monitor.note("Going on with the interrupted build.")
    else:
        for text in read_files(excluded, language):
            if isinstance(text, Skip):  # passing over it could let a test row into training
                raise InputError(f"--exclude: {text.name}")
            ledger.exclude(keys_of(text))

    def texts() -> Iterator[Text | Skip]:
        with monitor.bar("annotating", len(files) + len(hub)) as update:
            readers = chain(
                (read_files({file: own}, language) for file, own in files.items()),
                (read_hub(name, language) for name in hub),
            )
            for number, reader in enumerate(readers, 1):
                yield from reader
                update(number, "")
        yield from passed_over

    for results in ordered_map(work, islice(_jobs(texts()), done, None), workers):
        ledger.add_job(results)


def _jobs(texts: Iterable[Text | Skip]) -> Iterator[list[Text | Skip]]:
    job: list[Text | Skip] = []
    chars = 0
    for text in texts:
        job.append(text)
        chars += len(text.code) if isinstance(text, Text) else 0
        if chars >= _JOB_CHARS or len(job) >= _JOB_TEXTS:
            yield job
            job, chars = [], 0
    if job:
        yield job


def _finish(ledger: Ledger, out: Path, share: float) -> dict[str, Any]:
    counts = ledger.counts()
    if not counts:
        first = next(ledger.skips(), None)
        raise InputError(
            "no usable function was found" + (f" ({first.reason}: {first.name})" if first else "")
        )
    languages = {}
    for language in sorted(counts, key=LANGUAGES.index):
        functions, cut = counts[language]
        unit, held = ledger.hold_out(language, functions, share)
        languages[language] = {
            "train": functions - held,
            "validation": held,
            "held_out_by": unit,
            "cut": cut,
            "shards": {
                split: write_shards(out, split, language, ledger.rows(language, split == "validation"))
                for split in ("train", "validation")
            },
        }
    skipped: dict[str, dict[str, Any]] = {}
    with replacing(out / SKIPPED) as path, path.open("w", encoding="utf-8") as names:
        for reason, name in ledger.skips():
            skipped.setdefault(reason, {"count": 0, "first": name})["count"] += 1
            names.write(f"{reason}\t{printable(name)}\n")
    return {"languages": languages, "skipped": skipped}
