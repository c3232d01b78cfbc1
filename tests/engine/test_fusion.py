"""Fused plans give the answers of unfused ones, in few steps."""

import pytest
from small_networks import ACTIVATIONS, Residual, face_network, pictures, randomised
from tester import check, described, recorded_kernels

from cycnn import nn
from cycnn.ops.conv.choice import NARROW, STENCIL, forced_tile

#: The forced tile, the groups, and the kernel that must then run.
ALGORITHMS = {
    "direct": (0, 1, "Conv"),
    "grouped": (0, 3, "Conv"),
    "depthwise": (0, 21, "Depthwise"),
    **{f"winograd{tile}": (tile, 1, "Winograd") for tile in (2, 4, 6)},
}
CHANNELS, X = (21,), (2, 21, 9, 11)

#: What may follow a convolution y, given a value r like it and two vectors of weights.
EPILOGUES = {
    "batch norm": lambda F, y, r, a, b: F.batch_norm(y, a, b * b + 0.1, b, a),
    "scale and shift": lambda F, y, r, a, b: (y - a[:, None, None]) * b[:, None, None] + 2,
    "residual": lambda F, y, r, a, b: F.relu(r + y),
    "shifted residual": lambda F, y, r, a, b: F.tanh(y + r + a[:, None, None]),
    "max pooling": lambda F, y, r, a, b: F.max_pool2d(F.leaky_relu(y, -0.5), 2),
    "average pooling": lambda F, y, r, a, b: F.avg_pool2d(F.relu(y), 2),
    "negative maximum": lambda F, y, r, a, b: F.max_pool2d(F.silu(y - 3), 2),
    **{name: lambda F, y, r, a, b, name=name: getattr(F, name)(y * 3) for name in ACTIVATIONS},
}

#: Each of these resembles something that fuses, and would be wrong if it did so blindly.
TRAPS = {
    "subtracted from": lambda F, y, r, a, b: a[:, None, None] - y,
    "divided into": lambda F, y, r, a, b: 2 / (y * y + 1) + y / 4,
    "added to itself": lambda F, y, r, a, b: y + y,
    "a vector along the width": lambda F, y, r, a, b: y * a[:11] + b[:9, None],
    "a scaled residual": lambda F, y, r, a, b: (y + r) * a[:, None, None],
    "two residuals": lambda F, y, r, a, b: y + r + r * r,
    "a pooled residual": lambda F, y, r, a, b: F.max_pool2d(y + r, 2),
    "a broadcast residual": lambda F, y, r, a, b: y + r[:1],
    "a gate from the input": lambda F, y, r, a, b: y * r[:1, :, :1, :1] + r[:1, :, 1:2, :1],
    "norm after ReLU": lambda F, y, r, a, b: F.batch_norm(F.relu(y), a, b * b + 0.1, b, a),
    "scale after pooling": lambda F, y, r, a, b: F.max_pool2d(y, 2) * a[:, None, None],
    "ReLU after pooling": lambda F, y, r, a, b: F.relu(F.avg_pool2d(y, 2)),
    "pooled twice": lambda F, y, r, a, b: F.avg_pool2d(F.max_pool2d(y, 2), 2),
    "pooling that rounds up": lambda F, y, r, a, b: F.max_pool2d(y, 2, ceil_mode=True),
    "two activations": lambda F, y, r, a, b: F.sigmoid(F.relu(y)),
    "a slope for each channel": lambda F, y, r, a, b: F.prelu(y, a),
    "an inner output": lambda F, y, r, a, b: (y, F.relu(y), F.max_pool2d(F.relu(y), 2)),
    "used again": lambda F, y, r, a, b: F.batch_norm(y, a, b * b + 0.1, b, a) + y,
    "concatenated": lambda F, y, r, a, b: F.concatenate([r, F.relu(y + r), r], 1)[:, 3:],
    "a constant maximum": lambda F, y, r, a, b: F.maximum(y, 0.25),
    "a constant minimum": lambda F, y, r, a, b: F.minimum(0.25, y),
    "squared": lambda F, y, r, a, b: y**2,
    "a constant power": lambda F, y, r, a, b: 2.0**y,
    "negated": lambda F, y, r, a, b: -y,
}


def check_after_conv(epilogue, algorithm, **options):
    tile, groups, _ = ALGORITHMS[algorithm]

    def model(F, x, r, w, bias, a, b):
        return epilogue(F, F.conv2d(x, w, bias, padding=1, groups=groups), r, a, b)

    weights = {"w": (21, 21 // groups, 3, 3), "bias": CHANNELS, "a": CHANNELS, "b": CHANNELS}
    with forced_tile(tile):
        return check(model, X, X, slack=5, **options, **weights)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_epilogue_fuses_into_each_kernel(algorithm, isa, dtype):
    for name, epilogue in EPILOGUES.items():
        with described(name):
            kernels = check_after_conv(epilogue, algorithm, dtype=dtype, gradients=False)
            apart = ["Pool"] if (algorithm, name) == ("depthwise", "average pooling") else []
            assert [k for k in kernels if k != "Copy"] == [ALGORITHMS[algorithm][2], *apart]


@pytest.mark.parametrize("algorithm", ["direct", "depthwise", "winograd4"])
@pytest.mark.parametrize("name", EPILOGUES | TRAPS)
def test_values_and_gradients_after_a_convolution(name, algorithm):
    check_after_conv((EPILOGUES | TRAPS)[name], algorithm, dtype="float64", threads=2)


@pytest.mark.parametrize("name", EPILOGUES | TRAPS)
@pytest.mark.parametrize("producer", ["1x1", "transposed", "product"])
def test_values_and_gradients_after_other_sums(name, producer):
    def model(F, x, r, w, a, b):
        if producer == "1x1":
            y = F.conv2d(x, w[:, :, :1, :1])
        elif producer == "transposed":
            y = F.conv_transpose2d(x[:, :, :5, :6], w, a, stride=2, padding=1)
        else:
            y = F.linear(x, w[:11, :11, 0, 0], a[:11])
        return (EPILOGUES | TRAPS)[name](F, y, r, a, b)

    check(model, X, X, dtype="float64", w=(21, 21, 3, 3), a=CHANNELS, b=CHANNELS)


@pytest.mark.parametrize("algorithm", [NARROW, STENCIL])
def test_each_epilogue_on_few_channels(algorithm, isa, dtype):
    weights = {"w": (3, 3, 3, 3), "bias": (3,), "a": (3,), "b": (3,)}
    for name, epilogue in EPILOGUES.items():

        def model(F, x, r, w, bias, a, b, epilogue=epilogue):
            return epilogue(F, F.conv2d(x, w, bias, padding=1), r, a, b)

        with described(name), forced_tile(algorithm):
            check(model, (2, 3, 9, 19), (2, 3, 9, 19), dtype=dtype, slack=5, **weights)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_gate_on_the_channels_of_one_picture_moves_to_the_weights(batch, isa, dtype):
    def model(F, x, w, b):
        return F.relu(F.conv2d(x * F.sigmoid(x.mean((2, 3), keepdims=True) * 9), w, b, padding=1))

    check(model, (batch, 6, 19, 21), dtype=dtype, slack=5, w=(5, 6, 3, 3), b=(5,))


def test_folding_leaves_shared_weights_alone(dtype):
    def model(F, x, w, a):
        return F.conv2d(F.batch_norm(F.conv2d(x, w), a, a * a + 0.1, a, a), w)

    check(model, X, dtype=dtype, w=(21, 21, 3, 3), a=CHANNELS)


def test_the_face_network_is_one_step_a_layer_of_weights(rng, isa):
    with recorded_kernels() as kernels:
        randomised(face_network(), rng).append(nn.Softmax())(pictures(rng, 1, 3, 128, 128))
    work = [
        "Conv" if k in ("Winograd", "Stencil", "Depthwise") else k for k in kernels if k != "Copy"
    ]
    assert work == ["Conv", "Conv", "Conv", "Dot", "Softmax"]
    assert len(kernels) <= 6


def test_a_residual_block_is_two_convolutions(rng, isa):
    with recorded_kernels() as kernels:
        model = nn.Sequential(nn.Conv2d(3, 16, 1), Residual(16), Residual(16), nn.Conv2d(16, 1, 1))
        randomised(model, rng)(pictures(rng, 1, 3, 14, 14))
    assert len([kernel for kernel in kernels if kernel != "Copy"]) == 6
    assert len(kernels) <= 7


@pytest.mark.parametrize(("side", "pooled"), [(1, False), (3, False), (1, True)])
def test_thin_layers_on_one_input_become_one(isa, side, pooled):
    def model(F, x, a, b, c, d, bias):
        def head(w, after=F.relu):
            y = after(F.conv2d(x, w, bias[: w.shape[0]], padding=side // 2))
            return F.max_pool2d(y, 2) if pooled else y

        return head(a), F.concatenate([head(b), head(c)], 1) * 2, head(d, F.tanh)

    shapes = {name: (n, 40, side, side) for name, n in zip("abcd", (1, 2, 1, 5), strict=True)}
    check(model, (2, 40, 9, 12), bias=(5,), slack=5, **shapes)
    kernels = check(model, (2, 40, 9, 12), bias=(5,), slack=5, gradients=False, **shapes)
    assert sum(kernel in ("Conv", "Winograd", "Narrow") for kernel in kernels) == 2
