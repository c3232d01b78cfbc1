"""Convolution: its definition and gradients, its algorithms, and the choice among them."""

from cycnn.ops.conv.forward import conv1d, conv2d
from cycnn.ops.conv.transposed import conv_transpose1d, conv_transpose2d

__all__ = ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"]
