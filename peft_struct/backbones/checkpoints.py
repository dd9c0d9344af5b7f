"""From an alias, Hub id or folder to the place that transformers reads."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_url,
    is_offline_mode,
    try_to_load_from_cache,
)
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from peft_struct.errors import InputError

ALIASES = {
    "codebert": "microsoft/codebert-base",
    "codet5": "Salesforce/codet5-base",
    "codet5-small": "Salesforce/codet5-small",
    "graphcodebert": "microsoft/graphcodebert-base",
    "plbart": "uclanlp/plbart-base",
    "unixcoder": "microsoft/unixcoder-base",
}
# The arguments of `from_pretrained` that say where files are, and so apply to config and tokenizer too.
FILE_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
_HUB_TIMEOUT_SECONDS = 10
_FOLDER_NAME = re.compile(r"local:([0-9a-f]{8})/.*")


@dataclass(frozen=True)
class Checkpoint:
    """A Hub id or absolute folder, and the `from_pretrained` arguments with which to read it."""

    name: str
    options: dict[str, Any]


def public_name(name: str) -> str:
    """A Hub id as it is, and an absolute folder as `local:HASH/NAME`, for files that may be published.

    No Hub id has that form, so no loader can take it for another model.
    """
    if not Path(name).is_absolute():
        return name
    return f"local:{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}/{Path(name).name}"


def remember(name: str) -> None:
    """Let `locate` find a folder by its `public_name`, for this user on this machine."""
    if entry := _entry(public_name(name)):
        with suppress(OSError):  # without it, the user names the folder again
            if remembered(public_name(name)) != name:
                entry.parent.mkdir(parents=True, exist_ok=True)
                entry.write_bytes(os.fsencode(name))


def expand_name(given: str | os.PathLike[str]) -> str:
    """The Hub id or absolute folder that `given` stands for, found without the network."""
    given = os.fspath(given)
    if (Path(given).expanduser() / "config.json").is_file():
        return str(Path(given).expanduser().resolve())
    return ALIASES.get(given.lower(), remembered(given))


def remembered(name: str) -> str:
    """The folder that a `public_name` stands for here. Any other name comes back as it is."""
    if entry := _entry(name):
        with suppress(OSError):
            folder = os.fsdecode(entry.read_bytes())
            return folder if public_name(folder) == name and Path(folder).is_dir() else name
    return name


def _entry(name: str) -> Path | None:
    match = _FOLDER_NAME.fullmatch(name)
    return Path(constants.HF_ASSETS_CACHE, "peft-struct", "backbones", match[1]) if match else None


def locate(name_or_path: str | os.PathLike[str], **options: Any) -> Checkpoint:
    """Find a checkpoint, or raise `InputError` with one line that says why it cannot be had."""
    given = remembered(os.fspath(name_or_path))
    if _entry(given):
        raise InputError(
            f"the backbone is a folder named {Path(given).name}, whose place is not known here: "
            "pass its path, in a command as --backbone"
        )
    options = {"trust_remote_code": False, **options}
    config_file = Path(options.get("subfolder") or "", "config.json")
    folder = Path(given).expanduser()
    if (folder / config_file.with_name("adapter_config.json")).is_file():
        raise InputError(f"{given} holds an adapter, not a backbone: pass the model that it was trained on")
    if (folder / config_file).is_file():
        # Adapters record this name, and must find the backbone from any working directory.
        return Checkpoint(str(folder.resolve()), options)

    name = ALIASES.get(given.lower(), given)
    if Path(name).expanduser().exists():
        raise InputError(f"{name} is not a model folder: it has no {config_file}")
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise InputError(
            f"{given}: no such folder, and not a Hub id or one of {', '.join(ALIASES)}"
        ) from None

    obstacle = _hub_obstacle(name, config_file.as_posix(), options)
    if obstacle is None:
        return Checkpoint(name, options)
    cached = try_to_load_from_cache(
        name, config_file.as_posix(), cache_dir=options.get("cache_dir"), revision=options.get("revision")
    )
    if isinstance(cached, str):
        return Checkpoint(name, {**options, "local_files_only": True})
    aliases = "" if "/" in name else f", or one of {', '.join(ALIASES)}"
    raise InputError(
        f"cannot fetch {name} ({obstacle}): pass the path of a folder that holds its config, tokenizer "
        f"and weights{aliases}"
    )


def _hub_obstacle(name: str, filename: str, options: dict[str, Any]) -> str | None:
    """Ask the Hub for one file. Left to itself, transformers retries each of a dozen for half a minute."""
    if is_offline_mode() or options.get("local_files_only"):
        return "offline, and not in the cache"
    url = hf_hub_url(name, filename, revision=options.get("revision"))
    ask = partial(get_hf_file_metadata, url, token=options.get("token"), timeout=_HUB_TIMEOUT_SECONDS)
    try:
        try:
            ask()
        except HfHubHTTPError as error:
            if error.response.status_code != 429 and error.response.status_code < 500:
                raise
            ask(retry_on_errors=True)  # the Hub is there but busy, and its client knows how long to wait
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            return "the Hub has no such model, or you lack access to it"
        return f"the Hub answered {status}"
    except Exception as error:  # huggingface_hub passes on the errors of whichever HTTP client it uses.
        return f"the Hub cannot be reached: {type(error).__name__}"
    return None
