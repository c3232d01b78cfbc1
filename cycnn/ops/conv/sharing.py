"""Cutting a convolution into tasks."""

import math

from cycnn.plan import Builder
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut, round_up

_WHOLE_TILES = 12  # rows that register tiles of 4 and of 6 both divide
_SPARE_ROWS = 3  # what a block costs to begin, and to end in a poor tile


def share_out(
    builder: Builder,
    shape: Block,
    size: int,
    min_rows: int,
    panels: int,
    cycles: float,
    heavy: bool,
) -> tuple[Block, int]:
    """Blocks of about `size` positions, and the number of shares of the panels.

    If the threads need more tasks than that, what is split is the `heavy` weights, or else the
    pictures, so that each thread reads only its part of the larger.
    """
    positions = math.prod(shape)
    tasks = builder.tasks(cycles, positions * panels)
    multiple = _WHOLE_TILES if shape[:2] == (1, 1) else 1
    if tasks == 1:
        return cut(shape, size, min_rows, multiple), 1
    by_panels = heavy and panels >= builder.threads
    if not by_panels:
        # Small blocks make poor tiles, so they shrink only as far as one for each thread needs.
        each = round_up(ceil_div(positions, builder.threads), min(shape[2], size))
        size = min(size, max(ceil_div(positions, tasks), min(each, size // 2)))
    elif panels % builder.threads and panels < 4 * builder.threads:
        size = min(size, ceil_div(positions, builder.threads))  # so few panels share out unevenly
        by_panels = False

    def splits(block: Block) -> int:
        """Each share stages or transforms the block again, so there are no more than needed."""
        blocks = 1 if by_panels else count_blocks(shape, block)
        return min(panels, ceil_div(min(tasks, builder.threads), blocks))

    def longest_share(block: Block) -> float:
        rounds = ceil_div(count_blocks(shape, block) * splits(block), builder.threads)
        return rounds * (round_up(math.prod(block), 2) + _SPARE_ROWS) / splits(block)

    # A few blocks more or fewer may come out even among the threads.
    sizes = [max(1, int(size * scale)) for scale in (1, 1.15, 0.85, 0.7, 0.55)]
    blocks = [cut(shape, n, min_rows, m) for m in (1, multiple) for n in sizes]
    block = min(blocks, key=longest_share)
    return block, splits(block)


def chunk_count(blocks: int, weights: int, cycles: float) -> int:
    """Into how many partial sums a weight gradient is cut. Threads must have no say in it."""
    worthwhile = int(cycles // max(weights * 16, 20_000))
    return 2 ** int(math.log2(max(1, min(blocks, worthwhile, 16))))
