"""Steps over strided views of any rank: copies and pointwise programs."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from cycnn.plan.accumulator import Instruction, assemble
from cycnn.plan.blocks import Block, ceil_div, cut, round_up
from cycnn.plan.views import Order, View

if TYPE_CHECKING:
    from cycnn.plan.builder import Builder

RANK = 6  # of the kernels' arrays


class Output(NamedTuple):
    """Where a register goes. With a reduction, the view has size 1 along the reduced axes."""

    view: View
    register: int
    reduction: str = "NOTHING"


def copy(builder: "Builder", source: View, out: View) -> None:
    """Copy, broadcasting the source."""
    (out, source), _ = _coalesce([out, source.broadcast(out.shape)], out.order)
    # The source's contiguous axis goes second to last, where the kernel transposes whole squares.
    along = source.order[-1]
    if along != len(out.shape) - 1 and source.strides[along] == 1 and source.strides[-1]:
        axes = [a for a in range(len(out.shape) - 1) if a != along] + [along, len(out.shape) - 1]
        out, source = out.transpose(axes), source.transpose(axes)
    planes = _planes(out)
    block = cut(planes, _task_size(out), 32 if source.strides[-1] > 1 else 1, 16)
    for views in _within_rank([source, out]):
        builder.step("Copy", *views, block)


def pointwise(
    builder: "Builder",
    inputs: Sequence[View],
    code: Sequence[Instruction],
    outputs: Sequence[Output],
    order: Order,
    reduced: Collection[int] = (),
) -> None:
    """Run a program over inputs of one shape. Its reductions are all over the `reduced` axes."""
    shape = inputs[0].shape
    views = [*inputs, *(output.view.broadcast(shape) for output in outputs)]
    views, summed = _coalesce(views, order, reduced)
    planes = _, height, width = _planes(views[0])
    size = _task_size(views[0])
    block = cut(planes, size, multiple=32)
    if summed[-2] and not summed[-1] and width > 1024:  # tall strips leave few partial sums
        columns = min(width, round_up(size // height + 1, 1024))
        block = (1, min(height, max(size // columns, 64)), columns)
    partial_shape = (
        *views[0].shape[:-2],
        ceil_div(height, block[1]) if summed[-2] else height,
        ceil_div(width, block[2]) if summed[-1] else width,
    )
    final_shape = tuple(1 if s else n for n, s in zip(partial_shape, summed, strict=True))

    unfinished = []
    for index, output in enumerate(outputs, len(inputs)):
        if output.reduction != "NOTHING":
            views[index] = final = views[index]._replace(shape=final_shape)
            if partial_shape != final_shape or not final.fits((len(final_shape) - 1,)):
                views[index] = builder.temporary(partial_shape, final.buffer.dtype)
                unfinished.append((views[index], final, output.reduction))

    opcodes = builder.kernels.Opcode
    program = assemble(len(inputs), code, [(o.register, o.reduction != "NOTHING") for o in outputs])
    for parts in _within_rank(views):
        results = zip(parts[len(inputs) :], outputs, strict=True)
        builder.step(
            "Pointwise",
            parts[: len(inputs)],
            [(view, opcodes[output.reduction]) for view, output in results],
            [(opcodes[name], *registers) for name, *registers in program],
            *summed[-2:],
            block,
        )
    for partial, final, reduction in unfinished:
        axes = [a for a, n in enumerate(partial_shape) if n != final_shape[a]]
        if not axes:
            copy(builder, partial, final)
            continue
        # The last reduced axis must be one of the two that the kernel sees.
        others = [a for a in range(len(final_shape)) if a != axes[-1]]
        last = [a for a in others if a > axes[-1] and partial_shape[a] > 1][-1:]
        again = (*(a for a in others if a not in last), axes[-1], *last)
        pointwise(builder, [partial], [], [Output(final, 0, reduction)], again, axes)


def _planes(view: View) -> Block:
    return math.prod(view.shape[-RANK:-2]), view.shape[-2], view.shape[-1]


def _task_size(view: View) -> int:
    """It depends on the shape alone, and so does the order of every sum."""
    return max(16384, view.size // 32)


def _coalesce(
    views: Sequence[View], order: Order, reduced: Collection[int] = ()
) -> tuple[list[View], list[bool]]:
    """Put axes in order and merge those that every view crosses evenly. Tell which are reduced."""
    axes: list[tuple[int, list[int], bool]] = []
    for axis in order:
        size, steps = views[0].shape[axis], [view.strides[axis] for view in views]
        if size == 1:
            continue
        if axes and axes[-1][1:] == ([size * step for step in steps], axis in reduced):
            size *= axes.pop()[0]
        axes.append((size, steps, axis in reduced))
    axes = [(1, [0] * len(views), False)] * (RANK - len(axes)) + axes
    shape = tuple(size for size, _, _ in axes)
    merged = [
        View(view.buffer, view.offset, shape, tuple(steps[i] for _, steps, _ in axes))
        for i, view in enumerate(views)
    ]
    return merged, [summed for _, _, summed in axes]


def _within_rank(views: Sequence[View]) -> Iterator[list[View]]:
    """The views' last `RANK` axes, once for each position along any others."""
    for index in product(*map(range, views[0].shape[:-RANK])):
        parts = [view.take([slice(i, i + 1) for i in index]) for view in views]
        yield [part.as_shape(*part.shape[-RANK:]) for part in parts]
