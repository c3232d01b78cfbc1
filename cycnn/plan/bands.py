"""Which rows each of a step's tasks reads and writes."""

from functools import cached_property

import numpy as np

from cycnn.plan.views import View

BAND_BYTES = 96 * 1024


class Bands:
    """A step whose tasks, in order, fill one `block` of images and whole rows after another.

    The views are [image, row, column, channel]. Output row i reads `span` rows of the source, from
    row ``i * stride - before`` on.
    """

    def __init__(
        self, source: View, out: View, block: tuple[int, int], stride: int, span: int, before: int
    ) -> None:
        self.source, self.out, self._block = source, out, block
        self._window, self.shared_rows = (stride, span, before), span - stride

    @cached_property
    def table(self) -> np.ndarray:
        """For each band, the bytes from and to which it reads, then writes, if both are dense."""
        (count, height), (stride, span, before) = self.out.shape[:2], self._window
        first_image = np.arange(0, count, self._block[0])
        images = np.minimum(first_image[:, None, None] + [0, self._block[0] - 1] * 2, count - 1)
        # The end is not clipped before the stride: a Winograd tile reads for all its rows.
        rows = np.arange(0, height, self._block[1])[:, None] * [stride, stride, 1, 1]
        rows += [-before, (self._block[1] - 1) * stride - before + span, 0, self._block[1]]
        views = self.source, self.source, self.out, self.out
        heights = np.array([view.shape[1] for view in views])
        places = images * heights + np.minimum(np.maximum(rows, 0), heights)
        table: np.ndarray = places * [_row_bytes(view) for view in views]
        return table.reshape(-1, 4)


def _row_bytes(view: View) -> int:
    return view.shape[2] * view.shape[3] * view.buffer.dtype.itemsize


def band_rows(view: View) -> int:
    """How many rows of a picture make a band that repays a task, and leaves room for others."""
    return max(1, BAND_BYTES // _row_bytes(view))
