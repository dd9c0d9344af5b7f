"""From an alias, Hub id or folder to the place that transformers reads."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url, is_offline_mode, try_to_load_from_cache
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


@dataclass(frozen=True)
class Checkpoint:
    """A Hub id or absolute folder, and the `from_pretrained` arguments with which to read it."""

    name: str
    options: dict[str, Any]


def locate(name_or_path: str | os.PathLike[str], **options: Any) -> Checkpoint:
    """Find a checkpoint, or raise `InputError` with one line that says why it cannot be had."""
    given = os.fspath(name_or_path)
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
    """Ask the Hub once. Left to itself, transformers retries every file for half a minute."""
    if is_offline_mode() or options.get("local_files_only"):
        return "offline, and not in the cache"
    url = hf_hub_url(name, filename, revision=options.get("revision"))
    try:
        get_hf_file_metadata(url, token=options.get("token"), timeout=_HUB_TIMEOUT_SECONDS)
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            return "the Hub has no such model, or you lack access to it"
        return f"the Hub answered {status}"
    except Exception as error:  # huggingface_hub passes on the errors of whichever HTTP client it uses.
        return f"the Hub cannot be reached: {type(error).__name__}"
    return None
