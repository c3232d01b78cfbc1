"""What a plan's step does, in words."""

import math

from cycnn.display import shape_text
from cycnn.graph import Op
from cycnn.ops.arithmetic import Pointwise
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.conv.winograd import Winograd
from cycnn.ops.epilogue import Dense
from cycnn.ops.pool import Pool
from cycnn.plan.builder import Step

_CLAMPS = {("CLAMP", 0.0, math.inf): "relu", ("CLAMP", 0.0, 6.0): "relu6"}


def kernel_of(step: Step) -> str:
    return step.kernel if isinstance(step.kernel, str) else "NumPy"


def algorithm_of(step: Step) -> str:
    kernel, ops = kernel_of(step), [value.op for value in step.values if value.op]
    if kernel == "Chain":
        return f"in bands: {'; '.join(map(algorithm_of, step.arguments[0]))}"
    if kernel == "Copy" or not ops:
        return kernel.lower()
    if kernel in ("Pointwise", "NumPy"):
        names = [
            (op.opcode if isinstance(op, Pointwise) else type(op).__name__).lower() for op in ops
        ]
        return f"{kernel.lower()} {', '.join(dict.fromkeys(names))}"
    return " + ".join([_core(kernel, ops[0]), *_absorbed(ops[0])])


def _core(kernel: str, op: Op) -> str:
    if isinstance(op, Pool):
        return "max pool" if op.maximum else "average pool"
    if not isinstance(op, Sliding):
        return kernel.lower()
    taps = shape_text(op.window.kernel)
    if isinstance(op, Winograd):
        return f"winograd F({op.tile}x{op.tile}, {taps})"
    stride = f" stride {shape_text(op.window.stride)}" if max(op.window.stride) > 1 else ""
    return f"{'depthwise' if 1 < op.groups == op.outputs else 'direct'} {taps}{stride}"


def _absorbed(op: Op) -> list[str]:
    if not isinstance(op, Dense):
        return []
    addend, settings, pooling = op.epilogue.addend, op.epilogue.activation, op.epilogue.pooling
    activation = _CLAMPS.get(settings, settings[0])
    parts = {"add": addend, activation: activation != "NOTHING", pooling: op.epilogue.pools}
    return [name.lower().replace("_", " ") for name, present in parts.items() if present]
