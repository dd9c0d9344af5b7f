"""Where and how a run is carried out. None of it changes the result."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers.integrations import get_available_reporting_integrations

from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.training.ranks import Ranks


@dataclass(frozen=True)
class Runtime:
    ranks: Ranks
    monitor: Monitor
    checkpoint_seconds: float
    report_to: tuple[str, ...]
    gradient_checkpointing: bool

    @classmethod
    def start(
        cls,
        device: str = "auto",
        quiet: bool = False,
        checkpoint_seconds: float = 120,
        report_to: Sequence[str] | str = (),
        gradient_checkpointing: bool = False,
    ) -> "Runtime":
        """Join the launcher's other processes, if there are any. Only the first shows notes and progress."""
        listed = report_to.split(",") if isinstance(report_to, str) else report_to
        trackers = tuple(name for each in listed if (name := each.strip().lower()) not in ("", "none"))
        if trackers and (absent := set(trackers) - set(installed := get_available_reporting_integrations())):
            raise InputError(
                f"--report-to: {min(absent)!r} is not a tracker of transformers, or is not installed; "
                f"installed are: {', '.join(installed) or 'none'}"
            )
        ranks = Ranks(device)
        monitor = Monitor(quiet=quiet or not ranks.is_first)
        return cls(ranks, monitor, checkpoint_seconds, trackers, gradient_checkpointing)
