"""Operators. On arrays they run at once; inside a module's ``forward`` they build its graph."""

from cycnn.ops import activations, spellings  # noqa: F401 (the second only adds rewrites)
from cycnn.ops.activations import *  # noqa: F403
from cycnn.ops.arithmetic import (
    absolute,
    add,
    divide,
    equal,
    erf,
    exp,
    less,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    sqrt,
    subtract,
    where,
)
from cycnn.ops.assemble import concatenate, pad
from cycnn.ops.casting import cast
from cycnn.ops.conv import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from cycnn.ops.layout import broadcast_to, flatten, reshape, transpose
from cycnn.ops.noise import dropout
from cycnn.ops.norm import batch_norm, group_norm, instance_norm
from cycnn.ops.pool_functions import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from cycnn.ops.products import gemm, linear, matmul
from cycnn.ops.reduce import max, mean, sum
from cycnn.ops.resize import interpolate
from cycnn.ops.scores import log_softmax, probabilities, softmax

__all__ = [
    "absolute",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "add",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "broadcast_to",
    "cast",
    "concatenate",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "divide",
    "dropout",
    "equal",
    "erf",
    "exp",
    "flatten",
    "gemm",
    "group_norm",
    "instance_norm",
    "interpolate",
    "less",
    "linear",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool1d",
    "max_pool2d",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "negative",
    "pad",
    "power",
    "probabilities",
    "reshape",
    "softmax",
    "sqrt",
    "subtract",
    "sum",
    "transpose",
    "where",
]
__all__ += activations.__all__
