"""Placing temporary buffers in one block of memory."""

from bisect import insort
from collections.abc import Container, Sequence

from cycnn.plan.blocks import round_up
from cycnn.plan.builder import Step
from cycnn.plan.views import Buffer


def place(
    stages: Sequence[Sequence[Step]], external: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Give each buffer the lowest offset that is free while it lives. Return those and the size.

    A buffer that passes from one stage to another lives to the end, so a stage can be run again.
    """
    steps = [(number, step) for number, stage in enumerate(stages) for step in stage]
    lives: dict[Buffer, tuple[int, int]] = {}
    for time, (number, step) in enumerate(steps):
        for buffer in step.buffers():
            if buffer.storage is None and buffer not in external and buffer not in step.unplaced:
                born = lives.get(buffer, (time, time))[0]
                lives[buffer] = (born, time if steps[born][0] == number else len(steps))

    # A buffer that takes over another's memory extends that one's life.
    hosts: dict[Buffer, Buffer] = {}
    for time, (_, step) in enumerate(steps):
        for old in step.overwrites[1:]:
            new, host = step.overwrites[0], hosts.get(old, old)
            fresh = new in lives and lives[new][0] == time and new.nbytes == old.nbytes
            if fresh and host in lives and lives[host][1] == time:
                hosts[new], lives[host] = host, (lives[host][0], lives.pop(new)[1])

    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, last use
    size = 0
    for buffer, (born, dies) in lives.items():
        taken = [span for span in taken if span[2] >= born]
        offset, needed = 0, round_up(buffer.nbytes, 64)
        if needed >= 32768:  # arrays that are read in step should not share cache sets
            needed += 64 * 21
        for start, end, _ in taken:
            if start - offset >= needed:
                break
            offset = end
        offsets[buffer] = offset
        insort(taken, (offset, offset + needed, dies))
        size = max(size, offset + needed)
    return offsets | {buffer: offsets[host] for buffer, host in hosts.items()}, size
