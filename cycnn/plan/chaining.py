"""Joining steps into chains that pass large pictures on in bands of rows, through the cache."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cycnn.plan.builder import Builder, Step
from cycnn.plan.views import Buffer, View

CACHE_BYTES = 640 * 1024  # what a chain may keep in L2
MAX_LINKS = 8
MAX_EXTRA_WORK = 0.1  # for the busiest thread, over an even share


def chain(stages: Sequence[list[Step]], builder: Builder) -> None:
    """Replace runs of steps by chains, those with the largest pictures between them first."""
    external, threads = builder.external, builder.threads
    uses = Counter(buffer for steps in stages for step in steps for buffer in step.buffers())
    for steps in stages:
        pictures = {
            index: picture
            for index, pair in enumerate(pairwise(steps))
            if (picture := _passed_on(*pair)) and uses[picture] == 2 and picture not in external
        }
        runs = [range(index, index + 1) for index in range(len(steps))]
        for index in sorted(pictures, key=lambda index: -pictures[index].nbytes):
            run = range(runs[index].start, runs[index + 1].stop)
            if _pays(steps[run.start : run.stop], pictures[index], builder):
                runs[run.start : run.stop] = [run] * len(run)
        steps[:] = [_join(steps[run.start : run.stop], threads) for run in dict.fromkeys(runs)]


def _passed_on(step: Step, following: Step) -> Buffer | None:
    if not (step.bands and following.bands):
        return None
    out, source = step.bands.out, following.bands.source
    whole = all(view.fits((0, 1, 2, 3), True) and _fills(view) for view in (out, source))
    return (
        out.buffer if whole and out.buffer is source.buffer and out.buffer.storage is None else None
    )


def _fills(view: View) -> bool:
    return view.size * view.buffer.dtype.itemsize == view.buffer.nbytes


def _pays(steps: Sequence[Step], picture: Buffer, builder: Builder) -> bool:
    threads = builder.threads
    if len(steps) > MAX_LINKS or picture.nbytes < CACHE_BYTES * threads // 2:
        return False
    # Rows that bands share are moved, which costs a lone thread more than to read a quick L3.
    near = threads == 1 and 2 * picture.nbytes < builder.kernels.near_arena_bytes
    readers = [step.bands for step in steps if step.bands and step.bands.source.buffer is picture]
    if near and readers[0].shared_rows > 1:
        return False
    tables = _tables(steps)
    windows = sum(
        int((reads[:, 1] - reads[:, 0]).max() + (writes[:, 3] - writes[:, 2]).max() // 2)
        for writes, reads in pairwise(tables)
    )
    weights = sum(b.nbytes for step in steps for b in step.buffers() if b.storage is not None)
    # Where one window outgrows L2, it is still worth keeping the picture out of main memory.
    room = max(CACHE_BYTES, picture.nbytes // 4)
    saves = 2 * windows < picture.nbytes * (len(steps) - 1)
    return saves and windows + weights <= room and _extra_work(tables, threads) <= MAX_EXTRA_WORK


def _extra_work(tables: Sequence[np.ndarray], tasks: int) -> float:
    """Bands cut unevenly, and those under a cut are computed twice."""
    cuts = len(tables[-1]) * np.arange(tasks + 1) // tasks
    first, last = cuts[:-1], np.maximum(cuts[1:] - 1, 0)
    shares = []
    for table, before in zip(tables[::-1], [*tables[-2::-1], None], strict=True):
        shares.append((table[last, 3] - table[first, 2]) / table[-1, 3])
        if before is not None:
            first = np.searchsorted(before[:-1, 3], table[first, 0], "right")
            last = np.searchsorted(before[:-1, 3], table[last, 1])
    return float(np.mean(shares, 0).max() * tasks - 1)


def _tables(steps: Sequence[Step]) -> list[np.ndarray]:
    return [step.bands.table for step in steps if step.bands]


def _join(steps: Sequence[Step], threads: int) -> Step:
    if len(steps) == 1:
        return steps[0]
    tables = _tables(steps)
    # Spare tasks let a quick thread help a slow one, if they cost next to nothing.
    counts = (4 * threads, 2 * threads) if threads > 1 else ()
    tasks = next((n for n in counts if _extra_work(tables, n) < 0.03), threads)
    pictures = [step.bands.out for step in steps[:-1] if step.bands]
    return Step(
        "Chain",
        (steps, tables, pictures, min(tasks, len(tables[-1]))),
        [value for step in steps for value in step.values],
        unplaced=tuple(view.buffer for view in pictures),
    )
