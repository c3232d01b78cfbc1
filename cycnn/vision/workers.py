"""Working through a stream on several threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from cycnn.kernels.threads import get_num_threads, single_threaded

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGEST_CHUNK = 64


def map_chunks(
    work: Callable[[list[Item]], list[Result]], items: Iterator[Item]
) -> Generator[list[Result], None, None]:
    """Yield `work(chunk)` for successive chunks of `items`.

    Large chunks make cheap items cheap to hand out. When they turn out to be costly, `work` may
    answer only the first few (at least one), and the rest are shared out one by one.
    """
    # glibc gives freed memory back, only to fault it in for the next picture, unless it has seen a
    # larger block freed. This one is never touched.
    np.empty(2**22, np.uint8)
    threads = get_num_threads()
    first = list(islice(items, 2))
    chunks = _chunks(chain(first, items), threads)
    with _opencv_single_threaded():
        if threads > 1 and len(first) > 1:
            yield from _on_threads(work, chunks, threads)
            return
        for chunk in chunks:  # a lone picture leaves the threads to the model
            while chunk:
                results = work(chunk)
                chunk = chunk[len(results) :]
                yield results


def _chunks(items: Iterator[Item], threads: int) -> Iterator[list[Item]]:
    """Start small and double each round, so that a short stream reaches every thread too."""
    size, count = 1, 0
    while chunk := list(islice(items, size)):
        yield chunk
        count += 1
        if count % (2 * threads) == 0:
            size = min(2 * size, _LARGEST_CHUNK)


def _on_threads(
    work: Callable[[list[Item]], list[Result]], chunks: Iterator[list[Item]], threads: int
) -> Iterator[list[Result]]:
    from concurrent.futures import Future, ThreadPoolExecutor

    def run(chunk: list[Item]) -> tuple[list[Result], list[Item]]:
        with single_threaded():
            results = work(chunk)
        return results, chunk[len(results) :]

    pool = ThreadPoolExecutor(threads, "cycnn")  # per stream, so a fork inherits no dead pool
    pending: deque[Future[tuple[list[Result], list[Item]]]] = deque()
    try:
        while True:
            room = max(2 * threads - len(pending), 0)
            pending.extend(pool.submit(run, chunk) for chunk in islice(chunks, room))
            if not pending:
                return
            results, rest = pending.popleft().result()
            pending.extendleft(reversed([pool.submit(run, [item]) for item in rest]))
            yield results
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


@contextmanager
def _opencv_single_threaded() -> Iterator[None]:
    """Keep OpenCV's own pool from competing with the workers. The setting is process-wide."""
    import cv2

    before = cv2.getNumThreads()
    if before <= 1:  # of overlapping streams, only the one that changed it puts it back
        yield
        return
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
