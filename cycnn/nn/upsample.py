"""Resizing as a layer."""

from collections.abc import Sequence

from cycnn import ops
from cycnn.nn.functional import _Function
from cycnn.ops.resize import check_settings
from cycnn.ops.window import Size


class Upsample(_Function):
    """Resizes pictures or signals. `cycnn.ops.interpolate` explains the settings."""

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        check_settings(size, scale_factor, mode, align_corners)
        super().__init__(
            ops.interpolate,
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
        )
