"""From a corpus, or from source code, to a transformers checkpoint."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from caps_pretrain.corpus import Corpus, build_corpus, is_corpus, open_corpus
from caps_pretrain.targets import TARGET_VERSION
from caps_pretrain.training.card import model_card
from caps_pretrain.training.loop import optimize
from caps_pretrain.training.settings import DEFAULT_BACKBONE, resolve_settings
from caps_pretrain.training.setup import Setup
from peft_struct.backbones.checkpoints import locate, public_name
from peft_struct.errors import InputError
from peft_struct.storage import claim, read_json, require_ours, require_same, share_mode, staging, write_json
from peft_struct.training.hardware import hardware, versions
from peft_struct.training.precision import resolve_precision
from peft_struct.training.runtime import Runtime

FORMAT_VERSION = 1
RECORD = "pretraining.json"
_WORK = ".work"


def pretrain(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    backbone: str | Path = DEFAULT_BACKBONE,
    preset: str = "standard",
    corpus_options: Mapping[str, Any] | None = None,
    checkpoint_seconds: float = 300,
    device: str = "auto",
    report_to: Sequence[str] | str = (),
    gradient_checkpointing: bool = False,
    quiet: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train `backbone` further and save it to the folder `out`. The same call resumes an interrupted run.

    Args:
        sources: A corpus, or what `build_corpus` takes, which is then built beside `out` as OUT-corpus.
        preset: `standard` or `paper`.
        corpus_options: Keyword arguments of `build_corpus`.
        checkpoint_seconds: How often the state is saved for resuming.
        device: `cpu`, `cuda`, `mps`, or `auto` for the accelerator if there is one.
        report_to: Trackers as Trainer names them. Their files go beside `out`, into OUT-logs.
        gradient_checkpointing: Compute activations again in the backward pass, to save memory.
        changes: Fields of `PretrainSettings` that are to differ from the preset's.

    Returns:
        The content of OUT/pretraining.json.
    """
    settings = resolve_settings(preset, **changes)
    runtime = Runtime.start(device, quiet, checkpoint_seconds, report_to, gradient_checkpointing)
    out, ranks, monitor = Path(out), runtime.ranks, runtime.monitor
    ranks.first(lambda: require_ours(out, RECORD))
    checkpoint = ranks.first(lambda: locate(backbone))
    precision = ranks.first(lambda: resolve_precision(settings.precision, ranks.device, checkpoint.name))
    settings = replace(settings, precision=precision)
    corpus = ranks.first(lambda: _corpus(sources, out, corpus_options or {}, quiet))
    digest = hashlib.sha256(json.dumps(corpus.record, sort_keys=True).encode()).hexdigest()[:16]
    wanted = {"backbone": public_name(checkpoint.name), "corpus": digest, **asdict(settings)}

    with ExitStack() as held:
        ranks.first(lambda: held.enter_context(claim(out, RECORD)))
        record = ranks.first(lambda: _stored_record(out, wanted)) or {
            "format_version": FORMAT_VERSION,
            "target_version": TARGET_VERSION,
            "finished": False,
            "settings": wanted,
            "functions": {language: part["train"] for language, part in corpus.record["languages"].items()},
            "log": {"held_out": [], "cut": [], "skipped": []},
        }
        if record["finished"]:
            monitor.note(f"{out} already holds this run, finished.")
        else:
            torch.manual_seed(settings.seed)  # RoBERTa's decoder starts from random weights
            setup = ranks.each(lambda: Setup(checkpoint, corpus, settings, ranks))

            def save_record() -> None:
                write_json(out / RECORD, record)

            ranks.first(save_record)
            ranks.first(lambda: (out / _WORK).mkdir(exist_ok=True))
            state = out / _WORK / "state.safetensors"
            logs = out.resolve().with_name(f"{out.resolve().name}-logs")
            history = optimize(setup, state, logs, record["log"], save_record, runtime)
            record["log"]["loss"] = history.losses
            record |= {"train_seconds": history.seconds, "versions": versions(), "hardware": hardware(ranks)}
            ranks.first(lambda: _save_model(setup, record, out))
            record["finished"] = True
            ranks.first(save_record)
            cut, skipped = sum(record["log"]["cut"]), sum(record["log"]["skipped"])
            monitor.note(
                f"{cut:,} examples were cut at a statement; {skipped:,} too long or unwritable were skipped."
            )
        ranks.first(lambda: shutil.rmtree(out / _WORK, ignore_errors=True))
    return json.loads(json.dumps(record))


def _corpus(
    sources: str | Path | Sequence[str | Path], out: Path, options: Mapping[str, Any], quiet: bool
) -> Corpus:
    paths = [sources] if isinstance(sources, str | Path) else list(sources)
    if built := [path for path in paths if is_corpus(path)]:
        if len(paths) > 1 or options:
            raise InputError(f"{built[0]} is a built corpus: give it alone, without the options of `build`")
        return open_corpus(built[0])
    # Beside the checkpoint and not in it, so that publishing the model does not publish the code.
    folder = out.resolve()
    return build_corpus(paths, folder.with_name(f"{folder.name}-corpus"), quiet=quiet, **options)


def _stored_record(out: Path, wanted: dict[str, Any]) -> dict[str, Any] | None:
    if not (out / RECORD).exists():
        return None
    record = read_json(out / RECORD, FORMAT_VERSION, ("finished", "settings", "log"))
    # A folder from an earlier release has the backbone's path.
    record["settings"]["backbone"] = public_name(record["settings"]["backbone"])
    require_same(out, record["settings"], wanted)
    return record


def _save_model(setup: Setup, record: dict[str, Any], out: Path) -> None:
    with staging(out, out / _WORK / "model") as scratch:
        setup.model.save_pretrained(scratch)
        setup.tokenizer.save_pretrained(scratch)
        (scratch / "README.md").write_text(model_card(record), encoding="utf-8")
        share_mode(scratch / "README.md")
