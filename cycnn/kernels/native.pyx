"""Every kernel, as one module that is compiled once for each instruction set and precision.

The files are included, not cimported, so that each build inlines its own copy of what they share.
A function marked `inline` always is, and its leading `int` arguments are constants where it is
called: that is how one loop nest becomes many unrolled register tiles.
"""

cimport cython
from libc.math cimport INFINITY

from cycnn.kernels.simd cimport *

from math import prod

import numpy as np

lanes = LANES
tile_vectors = TILE_VECTORS

include "kernel.pyx"
include "runner.pyx"
include "arithmetic.pyx"
include "copy.pyx"
include "lookahead.pyx"
include "pointwise.pyx"
include "softmax.pyx"
include "epilogue.pyx"
include "tile.pyx"
include "sparse.pyx"
include "panels.pyx"
include "gemm.pyx"
include "sweep.pyx"
include "conv.pyx"
include "conv_gradient.pyx"
include "depthwise.pyx"
include "stencil.pyx"
include "narrow.pyx"
include "winograd_transforms.pyx"
include "winograd.pyx"
include "pool.pyx"
include "unpool.pyx"
include "norm.pyx"
include "blend.pyx"
include "chain.pyx"
include "training.pyx"
