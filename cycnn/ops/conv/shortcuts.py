"""Restating an ungrouped convolution as others that give the same sums with fewer products."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from cycnn import kernels
from cycnn.graph import Value
from cycnn.ops.arithmetic import MULTIPLY
from cycnn.ops.assemble import Assemble, concatenate, pad
from cycnn.ops.blend import Blend
from cycnn.ops.conv.choice import TILES, Problem, cheapest, tiles_for
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.layout import as_slice
from cycnn.ops.window import Window
from cycnn.plan.blocks import ceil_div


def find(conv: Sliding, node: Value) -> Value | None:
    rules = (_gate_the_weights, _convolve_before_enlarging, _unstride) if conv.groups == 1 else ()
    return next((new for rule in rules if (new := rule(conv, node)) is not None), None)


def join_thin_layers(nodes: Sequence[Value]) -> dict[Value, Value]:
    """Layers with few outputs on one input, such as a detector's heads, fill vectors together."""
    alike: dict[Sliding, list[Value]] = {}
    for node in nodes:
        conv = node.op
        assert isinstance(conv, Sliding)
        thin = conv.groups == 1 and conv.outputs <= 4 * kernels.build_for(node.dtype).lanes
        plain = not (conv.epilogue.addend or conv.epilogue.gate)
        if thin and plain and all(operand.fixed for operand in node.inputs[1:]):
            alike.setdefault(replace(conv, outputs=0), []).append(node)
    joined = {}
    for conv, layers in alike.items():
        if len(layers) == 1:
            continue
        x, counts = layers[0].inputs[0], [layer.shape[1] for layer in layers]
        if _cycles(conv, x, sum(counts)) < 0.9 * sum(_cycles(conv, x, n) for n in counts):
            operands = zip(*(layer.inputs[1:] for layer in layers), strict=True)
            y = replace(conv, outputs=sum(counts))(x, *(concatenate(each, 0) for each in operands))
            for layer, end in zip(layers, accumulate(counts), strict=True):
                joined[layer] = y[:, end - layer.shape[1] : end]
    return joined


def _cycles(conv: Sliding, x: Value, outputs: int) -> float:
    """With the reading of the input."""
    problem = Problem.of(x, conv.window, 1, outputs)._replace(folds=True)
    return cheapest(problem).cycles + problem.vectors(x.size)


def _gate_the_weights(conv: Sliding, node: Value) -> Value | None:
    """A squeeze-and-excite gate scales fewer numbers in the weights, if it is one picture's."""
    x, weights, *extras = node.inputs
    if x.op == MULTIPLY and 8 * weights.size <= x.size:
        for source, gate in (x.inputs, x.inputs[::-1]):
            if source.shape == x.shape and gate.shape == (1, x.shape[1], 1, 1):
                return conv(source, weights * gate, *extras)
    return None


def _convolve_before_enlarging(conv: Sliding, node: Value) -> Value | None:
    """A 1x1 window commutes with resizing, so concatenated channels are summed while small."""
    x, weights = node.inputs[:2]
    bias, addend, gate = conv.extras(node)
    if conv.window != Window((1, 1)) or conv.epilogue.pools or addend is not None:
        return None
    spans = _channel_spans(x)
    for index, part in enumerate(x.inputs if len(spans) > 1 else ()):
        small, resizes = part, []
        while isinstance(small.op, Blend) and small.op.axis > 1:
            resizes.append((small.op, small.inputs[1:]))
            small = small.inputs[0]
        # Enlarging the sums, and adding them, costs about as much as 24 products.
        if part.shape[1] * (1 - small.size / part.size) < 24:
            continue
        addend = replace(conv, epilogue=Epilogue())(small, weights[:, spans[index]])
        for resize, tables in reversed(resizes):
            addend = resize(addend, *tables)
        others = [other for other in range(len(spans)) if other != index]
        return replace(conv, epilogue=conv.epilogue._replace(addend=True))(
            concatenate([x.inputs[other] for other in others], 1),
            concatenate([weights[:, spans[other]] for other in others], 1),
            *(extra for extra in (bias, addend, gate) if extra is not None),
        )
    return None


def _channel_spans(x: Value) -> list[slice]:
    """Where each input lies, if `x` concatenates channels."""
    if not isinstance(x.op, Assemble):
        return []
    spans = [region[1] for region in x.op.regions]
    shapes = [(x.shape[0], len(span), *x.shape[2:]) for span in spans]
    whole = all(part.shape == shape for part, shape in zip(x.inputs, shapes, strict=True))
    forward = all(positions.step == 1 for region in x.op.regions for positions in region)
    return list(map(as_slice, spans)) if whole and forward else []


def _unstride(conv: Sliding, node: Value) -> Value | None:
    """As channels, a stride's phases make a small window at stride 1, which suits Winograd."""
    x, weights, *extras = node.inputs
    window, step = conv.window, conv.window.stride[0]
    if step == 1 or window[1:3] != ((step, step), (1, 1)) or min(window.before) < 0:
        return None
    leads = [-before % step for before in window.before]
    taps = max(ceil_div(lead + k, step) for lead, k in zip(leads, window.kernel, strict=True))
    pools = conv.epilogue.pools
    side = min((side for side in TILES if side >= taps and tiles_for(side, pools)), default=0)
    problem = Problem.of(x, window, 1, conv.outputs)._replace(folds=weights.fixed, pools=pools)
    # Pixels that no window covers must not enter a tile, which would mix them in.
    ends = zip((problem.height, problem.width), window.kernel, window.before, strict=True)
    height, width = ((count - 1) * step + kernel - before for count, kernel, before in ends)
    if not side or min(height, width) < 1:
        return None
    covered = x[:, :, :height, :width]
    size = [ceil_div(length, step) for length in covered.shape[2:]]
    top, left = (ceil_div(before, step) for before in window.before)
    after = problem.height + side - 1 - top - size[0], problem.width + side - 1 - left - size[1]
    plain = Window((side, side), before=(top, left), after=after)
    restated = problem._replace(window=plain, inputs=problem.inputs * step**2)
    if not (choice := cheapest(restated, not weights.fixed)).tile:
        return None
    if 1.15 * choice.cycles + x.size / 4 > cheapest(problem).cycles:  # with the copy of x
        return None
    x = _phases_as_channels(covered, step, (0, 0), size)
    weights = _phases_as_channels(weights, step, leads, (side, side))
    return replace(conv, window=plain)(x, weights, *extras)


def _phases_as_channels(x: Value, step: int, leads: Sequence[int], size: Sequence[int]) -> Value:
    """Each square of `step` x `step` pixels becomes one, after padding to `size` squares."""
    (count, channels, *lengths), (height, width) = x.shape, size
    widths = [(a, n * step - a - b) for a, b, n in zip(leads, lengths, size, strict=True)]
    x = pad(x, [(0, 0), (0, 0), *widths]).reshape(count, channels, height, step, width, step)
    if channels <= 4:  # so few usually lie in planes
        return x.transpose(0, 3, 5, 1, 2, 4).reshape(count, -1, height, width)
    return x.transpose(0, 2, 4, 3, 5, 1).reshape(count, height, width, -1).transpose(0, 3, 1, 2)
