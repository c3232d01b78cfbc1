"""Working through a stream on several threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from cycnn.kernels.threads import get_num_threads, single_threaded
from cycnn.plan.memory import keep_freed

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Iterator[Item]], list[Result]]

_LARGEST_CHUNK = 64
_CHUNK_SECONDS = 0.1  # so that results keep coming, and Ctrl-C finds no worker deep in a chunk


def map_chunks(
    work: Work[Item, Result], items: Iterator[Item]
) -> Generator[list[Result], None, None]:
    """Yield `work(chunk)` for successive chunks of `items`. It must answer each item of a chunk.

    Chunks start small, so that a short stream reaches every thread, and grow while items are cheap.
    One that takes too long ends early, and its other items are shared out one by one.
    """
    keep_freed(2**22)  # for the decoded pictures
    threads = get_num_threads()
    first = list(islice(items, 2))
    items = chain(first, items)
    with opencv_single_threaded():
        if threads > 1 and len(first) > 1:
            yield from _on_threads(work, items, threads)
            return
        size, rest = 1, list[Item]()  # a lone picture leaves the threads to the model
        while chunk := rest or list(islice(items, size)):
            results, rest, size = _run(work, chunk)
            yield results


class _Done(NamedTuple, Generic[Item, Result]):
    results: list[Result]
    rest: list[Item]
    next_size: int


def _run(work: Work[Item, Result], chunk: list[Item]) -> _Done[Item, Result]:
    deadline = monotonic() + _CHUNK_SECONDS

    def in_time() -> Iterator[Item]:
        for item in chunk:
            yield item
            if monotonic() >= deadline:
                return

    results = work(in_time())
    count, quick = len(results), deadline - monotonic() > _CHUNK_SECONDS / 2
    return _Done(results, chunk[count:], min(2 * count if quick else count, _LARGEST_CHUNK))


def _on_threads(
    work: Work[Item, Result], items: Iterator[Item], threads: int
) -> Iterator[list[Result]]:
    from concurrent.futures import Future, ThreadPoolExecutor

    def run(chunk: list[Item]) -> _Done[Item, Result]:
        with single_threaded():
            return _run(work, chunk)

    def start(chunk: list[Item]) -> tuple[list[Item], Future[_Done[Item, Result]]]:
        return chunk, pool.submit(run, chunk)

    pool, process = ThreadPoolExecutor(threads, "cycnn"), os.getpid()
    pending: deque[tuple[list[Item], Future[_Done[Item, Result]]]] = deque()
    size = 1
    try:
        while True:
            while len(pending) < 2 * threads and (chunk := list(islice(items, size))):
                pending.append(start(chunk))
            if not pending:
                return
            results, rest, size = pending[0][1].result()
            pending.popleft()
            pending.extendleft(reversed([start([item]) for item in rest]))
            yield results
            if process != os.getpid():  # a fork meanwhile left the workers behind
                pool, process = ThreadPoolExecutor(threads, "cycnn"), os.getpid()
                pending = deque(start(chunk) for chunk, _ in pending)
    except RuntimeError as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # it struck as a wait let go of a lock
            raise error.__context__ from None
        raise
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


@contextmanager
def opencv_single_threaded() -> Iterator[None]:
    """Keep OpenCV's own pool from competing with the workers. The setting is process-wide."""
    import cv2

    before = cv2.getNumThreads()
    if before <= 1:  # of overlapping streams, only the one that changed it puts it back
        yield
        return
    cv2.setNumThreads(0)  # 1 would join its threads, which in a forked child never ends
    try:
        yield
    finally:
        cv2.setNumThreads(before)
