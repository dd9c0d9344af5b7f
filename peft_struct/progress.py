"""Notes and progress bars on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_SECONDS = 30


def printable(text: str) -> str:
    """`text` with anything that a terminal would act on spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Monitor:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self.heading = ""
        self._noted = time.monotonic()
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left {task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=not self._console.is_terminal,
        )

    def note(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def note_now_and_then(self, text: str) -> None:
        """For work of unknown length, whose results may go to the same terminal."""
        if time.monotonic() - self._noted >= LOG_SECONDS:
            self._noted = time.monotonic()
            self.note(text)

    @contextmanager
    def bar(self, activity: str, total: int, start: int = 0) -> Iterator[Callable[[int, str], None]]:
        """Yield `update(done, detail)`. Bars may nest. Without a terminal, a line is logged now and then."""
        if self._console.quiet:
            yield lambda done, detail: None
            return
        title = f"{self.heading} {activity}".strip()
        progress = self._progress
        task = progress.add_task(title, total=total, completed=start, detail="")
        began = logged = time.monotonic()

        def update(done: int, detail: str) -> None:
            nonlocal logged
            progress.update(task, completed=done, detail=detail)
            now = time.monotonic()
            if progress.disable and now - logged >= LOG_SECONDS:
                logged = now
                left = timedelta(seconds=round((now - began) * (total - done) / max(1, done - start)))
                self.note(f"{title} {done}/{total}, {left} left {detail}".rstrip())

        progress.start()
        try:
            yield update
        finally:
            progress.remove_task(task)
            progress.refresh()
            if not progress.disable and not progress.tasks:
                progress.stop()
