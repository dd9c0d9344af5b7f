"""The adapter folder: trained weights, and a card with all else that prediction needs."""

import io
import json
import re
import warnings
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel, get_peft_model_state_dict
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from peft_struct.backbones.checkpoints import public_name
from peft_struct.backbones.fingerprint import fingerprint
from peft_struct.backbones.layout import head_modules
from peft_struct.backbones.pointer import narrow_pointer
from peft_struct.data.tables import column_digest
from peft_struct.errors import InputError
from peft_struct.retrieval.guidance import Guidance
from peft_struct.storage import read_json, replacing, share_mode, staging, write_json
from peft_struct.tasks import Task
from peft_struct.tasks.calibration import Calibration
from peft_struct.tasks.kinds import KINDS
from peft_struct.tasks.readers.columns import parse_columns
from peft_struct.training.backbone import Backbone
from peft_struct.training.methods import METHODS, RETRIEVAL
from peft_struct.training.model_card import adapter_card
from peft_struct.training.placement import Placement
from peft_struct.training.settings import Settings

CARD = "peft_struct.json"
UNFINISHED = "unfinished"  # holds the checkpoint, and weights on their way into the adapter's folder
FORMAT_VERSION = 3
_ADDED = {"untuned", "language_codes"}  # in version 2
WEIGHTS = {
    "head": "head.safetensors",
    "everything": "model.safetensors",
    "adapter": "adapter_model.safetensors",
}


@dataclass(frozen=True)
class Card:
    """`training` is None until the weights are whole: writing it is what finishes an adapter.

    The folder may be published, so a card holds no path, and no name from the data but those of its classes.
    """

    backbone: str
    backbone_fingerprint: str
    task_type: str
    task: Task
    method: str
    seed: int
    learning_rate: float | None
    settings: dict[str, Any]
    data_hashes: dict[str, str]
    training: dict[str, Any] | None = None
    untuned: dict[str, float] | None = None  # from `train`: the backbone's own scores on the validation rows
    # For PLBART. Version 1 has none, and gave every checkpoint the language tokens of plbart-base.
    language_codes: str | None = "base"
    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        """Also the model card, once the weights are whole, unless someone has changed it since."""
        readme = folder / "README.md"
        if self.training is not None:
            earlier = Card.read(folder) if (folder / CARD).exists() else None
            is_new = earlier is None or earlier.training is None or not readme.exists()
            if is_new or (earlier and readme.read_bytes() == earlier._readme(folder)):
                with replacing(readme) as partial:
                    partial.write_bytes(self._readme(folder))
        write_json(folder / CARD, asdict(self))

    def _readme(self, folder: Path) -> bytes:
        config = folder / "adapter_config.json"
        settings = json.loads(config.read_bytes()) if config.exists() else {}
        return adapter_card(self, settings.get("graph") != "input" or bool(settings.get("language"))).encode()

    def require_useful(self, folder: Path, force: bool) -> None:
        if (failure := (self.training or {}).get("failure")) and not force:
            raise InputError(
                f"the training of {folder} failed: {failure}. To use it all the same, pass --force"
            )

    @property
    def beams(self) -> int:
        """Those that `predict` uses."""
        return int((self.training or {}).get("beams") or self.settings["beams"])

    @property
    def identity(self) -> dict[str, Any]:
        """What tells this run from others with the same settings."""
        return {"method": self.method, "seed": self.seed, "learning_rate": self.learning_rate}

    @property
    def trains(self) -> str:
        return METHODS[self.base_method].trains if self.base_method in METHODS else "adapter"

    @property
    def base_method(self) -> str:
        return self.method.removesuffix(RETRIEVAL)

    @property
    def retrieves(self) -> bool:
        return self.method != self.base_method

    @property
    def guidance(self) -> Guidance | None:
        """For a method with retrieval, once it has been fitted."""
        fitted = (self.training or {}).get("guidance")
        return None if fitted is None else Guidance(**{name: float(value) for name, value in fitted.items()})

    @property
    def calibration(self) -> dict[str, float] | None:
        """For a task that locates."""
        if not (self.training and self.task.kind in KINDS and self.task.behaviour.locates):
            return None
        return {name: float(self.training["calibration"][name]) for name in Calibration.__dataclass_fields__}

    @classmethod
    def read(cls, folder: Path) -> "Card":
        path = folder / CARD
        if not path.is_file():
            raise InputError(
                f"{folder} has no {CARD}; pass a folder that `train` wrote, or one run of `bench`"
            )
        names = tuple(name for name in cls.__dataclass_fields__ if name not in _ADDED)
        record = read_json(path, FORMAT_VERSION, names)
        try:
            card = cls(
                **{
                    **{name: record[name] for name in (*names, *record.keys() & _ADDED)},
                    "task": Task.from_dict(record["task"]),
                }
            )
            _ = Settings(**card.settings), card.guidance, card.calibration
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: its task or settings are incomplete ({error})") from error
        if card.task.kind not in KINDS:
            raise InputError(
                f"{path} names the kind of task {card.task.kind!r}, which this release does not have"
            )
        if card.base_method not in METHODS and not re.search(
            r"-[0-9a-f]{6}$", card.base_method
        ):  # a config's hash
            raise InputError(f"{path} names the method {card.method!r}, which this release does not have")
        return card


def public_settings(settings: Settings) -> dict[str, Any]:
    """Settings as a card holds them."""
    columns = {part: column_digest(name) for part, name in parse_columns(settings.columns).items()}
    return asdict(settings) | {
        "backbone": public_name(settings.backbone),
        "data": None,
        "columns": columns or None,
    }


def head_parameters(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    heads = head_modules(model)
    return {
        name: parameter for name, parameter in model.named_parameters() if name.partition(".")[0] in heads
    }


def save_weights(folder: Path, trains: str, model: Any, tokenizer: Any) -> int:
    """Write what a method `trains` into the adapter's folder, and return its size in bytes."""
    with staging(folder, folder / UNFINISHED / "weights") as scratch:
        if trains == "adapter":
            config = model.active_peft_config
            if (name := public_name(config.base_model_name_or_path)) != config.base_model_name_or_path:
                config.base_model_name_or_path = model.get_base_model().name_or_path = name
                model.config.name_or_path = ""  # the Hub takes a card's base model only if it has that model
            # The backbone's embeddings never change, and peft would ask the Hub whether they did.
            model.save_pretrained(scratch, save_embedding_layers=False)
        elif trains == "everything":
            with redirect_stderr(io.StringIO()):  # transformers draws a bar of its own
                model.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
        elif head := head_parameters(model):
            save_file({name: tensor.detach() for name, tensor in head.items()}, scratch / WEIGHTS[trains])
    share_mode(folder / CARD)
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def load_trained(
    folder: Path,
    card: Card,
    backbone_name: str | None = None,
    backbone: Backbone | None = None,
    placement: Placement | None = None,
) -> tuple[Any, Backbone]:
    """The trained model, with just the trained weights requiring gradients, and its backbone.

    `backbone` is one that is loaded already, with the card's seed. A small one is on the CPU, whatever
    the `placement`.
    """
    if card.training is None:
        raise InputError(
            f"the training of {folder} has not finished; run the same command again to resume it"
        )
    weights = folder / WEIGHTS[card.trains]
    if card.trains == "everything":
        backbone = Backbone.load(
            str(folder), card.task, card.task_type, card.seed, card.language_codes, placement
        )
        if card.task.behaviour.locates:  # transformers has passed over a head that it does not know
            require_whole(weights)
            _load_head(_with_its_head(backbone.model, card), weights, str(folder), alone=False)
        return backbone.model, backbone
    if card.training["trainable_parameters"]:
        require_whole(weights)  # lacking it, peft would turn to a pickle or to the Hub
    name = backbone_name or card.backbone
    backbone = backbone or Backbone.load(
        name, card.task, card.task_type, card.seed, card.language_codes, placement
    )
    from_files = backbone.is_placed or card.settings.get("load_in_4bit", False)
    if fingerprint(backbone.model, from_files) != card.backbone_fingerprint:
        raise InputError(
            f"{name} has other weights than the backbone that {folder} was trained on ({card.backbone}); "
            "pass that one with --backbone"
        )
    if card.trains == "adapter":
        model = load_adapter(_with_its_head(backbone.model, card), folder)
    else:
        model = _with_its_head(backbone.model, card).requires_grad_(False)
        _load_head(model, weights, name, alone=True)
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    # peft saves only the output of a prompt's encoder.
    if trained != card.training["trainable_parameters"] and not hasattr(model, "prompt_encoder"):
        raise InputError(f"{weights} is not the adapter that {CARD} describes: its size differs")
    return model, backbone


def _with_its_head(model: Any, card: Card) -> Any:
    if card.task.behaviour.locates and card.format_version == 2:
        narrow_pointer(model)
    return model


@torch.no_grad()
def _load_head(model: Any, weights: Path, backbone: str, alone: bool) -> None:
    """Unless the head is `alone` in the file, the other tensors are left where they are."""
    head = head_parameters(model)
    if not head:
        return
    with safe_open(weights, framework="pt") as file:
        stored = {name: file.get_tensor(name) for name in file.offset_keys() if alone or name in head}
    if stored.keys() != head.keys() or any(stored[name].shape != head[name].shape for name in head):
        raise InputError(f"{weights} does not fit the task head of {backbone}")
    for key, parameter in head.items():
        parameter.copy_(stored[key]).requires_grad_()


def require_whole(weights: Path) -> None:
    if not weights.is_file():
        raise InputError(f"{weights} is missing")
    try:
        with safe_open(weights, framework="pt"):
            pass
    except SafetensorError as error:
        raise InputError(f"{weights} is truncated or damaged: {error}") from error


def load_adapter(model: Any, folder: Path) -> PeftModel:
    if not (folder / "adapter_config.json").is_file():
        raise InputError(f"{folder / 'adapter_config.json'} is missing")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Found missing adapter keys")  # an error below
            config = PeftConfig.from_pretrained(str(folder))
            # Frozen weights would be rounded to half precision, which a graph network does not run in.
            is_trainable = not config.is_prompt_learning
            adapted = PeftModel.from_pretrained(
                model, str(folder), is_trainable=is_trainable, torch_device="cpu"
            )
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"cannot load the adapter in {folder}: it lacks a tensor, "
            f"or its method is not registered with peft ({error})"
        ) from error
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot load the adapter in {folder}: {' '.join(str(error).split())[:300]}"
        ) from error
    with safe_open(folder / WEIGHTS["adapter"], framework="pt") as file:
        stored = {*file.offset_keys()}
    needed, allowed = (
        {*get_peft_model_state_dict(adapted, save_embedding_layers=flag)} for flag in (False, True)
    )
    unfit = (needed - stored) | (stored - needed - allowed)
    if unfit:  # for its own methods peft only warns, and goes on with untrained weights
        raise InputError(
            f"the adapter in {folder} lacks {len(unfit)} tensors or has others, such as {min(unfit)}"
        )
    return adapted
