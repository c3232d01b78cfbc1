"""Which inputs each output of a resize reads along one axis, and with what weights."""

import math
from typing import Literal, NamedTuple

import numpy as np

from cycnn.errors import ShapeError
from cycnn.plan.memory import require_memory

_BYTES_A_TAP = 96  # at the peak, while the tables are worked out

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


class Stretch(NamedTuple):
    """An axis's new size. Without a `scale`, it is the ratio of the sizes."""

    axis: int
    size: int
    scale: float | None = None
    region: tuple[float, float] = (0.0, 1.0)


class Filter(NamedTuple):
    """The settings of ONNX's Resize, under its names."""

    mode: Mode
    coordinate_transformation_mode: Coordinates
    nearest_mode: Rounding = "floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def leaves_alone(self, stretch: Stretch, length: int) -> bool:
        return stretch.size == length and stretch.scale in (None, 1) and stretch.region == (0, 1)

    def positions(self, stretch: Stretch, length: int) -> np.ndarray:
        """Where each output lies among the inputs."""
        size, (start, end) = stretch.size, stretch.region
        outputs, exact = np.arange(size), length * stretch.scale if stretch.scale else size

        def unscaled(places: np.ndarray) -> np.ndarray:
            if stretch.scale and self.mode == "nearest":  # 3 / 0.6 must not fall just short of 5
                return places.astype(np.float32) / np.float32(stretch.scale)
            return places * length / exact

        match self.coordinate_transformation_mode:
            case "asymmetric":
                return unscaled(outputs)
            case "tf_half_pixel_for_nn":
                return unscaled(outputs + 0.5)
            case "align_corners" | "pytorch_half_pixel" if size == 1:
                return np.zeros(1)
            case "align_corners":
                return outputs * (length - 1) / (size - 1)
            case "tf_crop_and_resize":
                shares = outputs / (size - 1) if size > 1 else np.full(1, 0.5)
                return (start + shares * (end - start)) * (length - 1)
            case "half_pixel_symmetric":
                return unscaled(outputs + 0.5) - 0.5 + length / 2 * (1 - size / exact)
        return unscaled(outputs + 0.5) - 0.5

    def beyond(self, stretch: Stretch, length: int) -> np.ndarray:
        """Which outputs take the `extrapolation_value`."""
        positions = self.positions(stretch, length)
        return self.crops & ((positions < 0) | (positions > length - 1))

    def taps(self, stretch: Stretch, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices and the weights, each of shape (outputs, taps)."""
        shrink = min(stretch.scale or stretch.size / length, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / shrink)
        shape = stretch.size, 1 if self.mode == "nearest" else 2 * reach
        require_memory(_BYTES_A_TAP * math.prod(shape), shape)
        positions = self.positions(stretch, length)[:, None]
        if not (abs(positions) < 2**31).all():
            raise ShapeError(f"the region {stretch.region} is out of range")
        if self.mode == "nearest":
            shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.nearest_mode, 0)
            up = self.nearest_mode in ("ceil", "round_prefer_floor")
            indices = (np.ceil if up else np.floor)(positions + shift).astype(np.int64)
            return indices.clip(0, length - 1), np.ones(indices.shape)
        indices = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)
        weights = self._kernel(abs(indices - positions) * shrink)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < length)
        totals = weights.sum(1, keepdims=True)
        return indices.clip(0, length - 1), weights / np.where(totals, totals, 1)

    def _kernel(self, distance: np.ndarray) -> np.ndarray:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a = self.cubic_coeff_a
        near, far = (np.polyval(c, distance) for c in ([a + 2, -a - 3, 0, 1], [1, -5, 8, -4]))
        return np.select([distance < 1, distance < 2], [near, a * far])
