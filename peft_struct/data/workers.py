"""A map over all cores that keeps its order, and holds only a few jobs in memory at a time."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from peft_struct.progress import Monitor

Job = TypeVar("Job")
Result = TypeVar("Result")

# Fewer items than this are done before a worker has started.
FEWEST_SHARED_ITEMS = 4000


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(work: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Iterator[Result]:
    if workers == 1:
        yield from map(work, jobs)
        return
    # loky's workers inherit no lock or thread, as forked ones would, and do not run the user's script again.
    import loky

    single = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow, initargs=(os.getpid(), work), env=single)
    running: deque[Any] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(_do, job))
            if len(running) > 4 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except loky.BrokenProcessPool as error:
        raise OSError("a worker process died; run the same command to go on") from error
    finally:
        pool.shutdown(kill_workers=bool(running))


def map_items(
    work: Callable[[Job], Result], items: Sequence[Job], monitor: Monitor, activity: str, weight: int = 1
) -> Iterator[Result]:
    """`map` with a progress bar, on all cores if there is enough to do. An item counts as `weight` rows."""
    size = max(1, 256 // weight)
    chunks = (
        [items[at] for at in range(start, min(start + size, len(items)))]
        for start in range(0, len(items), size)
    )
    workers = available_cores() if len(items) * weight >= FEWEST_SHARED_ITEMS else 1
    with monitor.bar(activity, len(items)) as update:
        for done, result in enumerate(
            chain.from_iterable(ordered_map(partial(_each, work), chunks, workers)), 1
        ):
            yield result
            if done % size == 0:
                update(done, "")


def _each(work: Callable[[Job], Result], chunk: list[Job]) -> list[Result]:
    return list(map(work, chunk))


_work: Callable[[Any], Any]  # a worker's function, sent once, since it may hold a tokenizer


def _do(job: Any) -> Any:
    return _work(job)


def _follow(parent: int, work: Callable[[Any], Any]) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even by kill -9."""
    import psutil

    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):
            threading.Event().wait(0.2)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
