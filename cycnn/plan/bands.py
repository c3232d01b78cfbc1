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
        self._window = stride, span, before

    @cached_property
    def table(self) -> np.ndarray:
        """For each band, the bytes from and to which it reads, then writes, if both are dense."""
        (count, height), (stride, span, before) = self.out.shape[:2], self._window
        first_image = np.arange(0, count, self._block[0])[:, None]
        first_row = np.arange(0, height, self._block[1])
        last_image = np.minimum(first_image + self._block[0], count) - 1
        end_row = first_row + self._block[1]  # not clipped: a Winograd tile reads for all its rows
        columns = [
            _byte(self.source, first_image, first_row * stride - before),
            _byte(self.source, last_image, (end_row - 1) * stride - before + span),
            _byte(self.out, first_image, first_row),
            _byte(self.out, last_image, end_row),
        ]
        return np.stack(columns, -1).reshape(-1, 4).astype(np.intp)


def _byte(view: View, image: np.ndarray, row: np.ndarray) -> np.ndarray:
    _, height, width, channels = view.shape
    place: np.ndarray = image * height + np.minimum(np.maximum(row, 0), height)
    return place * width * channels * view.buffer.dtype.itemsize


def band_rows(view: View) -> int:
    """How many rows of a picture make a band that repays a task, and leaves room for others."""
    return max(1, BAND_BYTES // (view.shape[2] * view.shape[3] * view.buffer.dtype.itemsize))
