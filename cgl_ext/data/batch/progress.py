"""Reads that turn out to be long: their progress bar, and their threads."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

SHOWN_AFTER_SECONDS = 0.5


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds to the work done. The bar is drawn on a terminal only."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(description, total=total)
    timer = threading.Timer(SHOWN_AFTER_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda amount: bar.advance(task, amount)
    finally:
        timer.cancel()
        timer.join()
        bar.live.stop()


def in_parallel[T, R](
    description: str, work: Callable[[T], R], items: Sequence[T], *, worth_threads: bool
) -> list[R]:
    """`work` on each item, on torch's number of threads. The error of the first item is raised."""
    threads = min(torch.get_num_threads(), len(items)) if worth_threads else 1
    results = []
    with progress(description, len(items)) as advance, ThreadPoolExecutor(threads or 1) as pool:
        for result in (pool.map if threads > 1 else map)(work, items):
            results.append(result)
            advance(1)
    return results
