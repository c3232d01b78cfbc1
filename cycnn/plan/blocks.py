"""Cutting work into tasks."""

Block = tuple[int, int, int]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def even_part(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest near-equal parts of about `most` or less."""
    return min(total, round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple))


def cut(shape: Block, size: int, min_rows: int = 1, multiple: int = 1) -> Block:
    """A block of about `size` positions: whole planes if they fit, else whole rows, else less.

    Windows overlap their neighbours, so they ask for `min_rows` even at the cost of cutting rows.
    """
    count, height, width = shape
    if size >= height * width:
        return even_part(count, size // (height * width)), height, width
    if size >= min(min_rows, height) * width:
        return 1, even_part(height, size // width, multiple if width < multiple else 1), width
    rows = even_part(height, min_rows)
    return 1, rows, even_part(width, size // rows, multiple)


def count_blocks(shape: Block, block: Block) -> int:
    return (
        ceil_div(shape[0], block[0]) * ceil_div(shape[1], block[1]) * ceil_div(shape[2], block[2])
    )
