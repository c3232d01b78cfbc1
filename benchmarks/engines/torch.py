"""PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
import torch._dynamo  # The first optimiser imports it: count that memory as import, not training.
from torch import nn

from benchmarks.layers import Layer
from benchmarks.networks import Network, seeded


def export(outputs: list[torch.Tensor | float]) -> list[np.ndarray]:
    return [torch.as_tensor(y).detach().numpy() for y in outputs]


def _seed(model: nn.Module, layout: torch.memory_format) -> None:
    model.load_state_dict({k: torch.from_numpy(v) for k, v in seeded(model.state_dict()).items()})
    model.to(memory_format=layout)


def training(network: Network, threads: int, channels_last: bool) -> Callable[[], list[float]]:
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into slow denormals.
    torch.set_num_threads(threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = nn.Sequential(*network.layers(nn))
    for layer in model.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
    _seed(model, layout)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    batch, labels = network.data()
    # Untimed, as a data loader could deliver this layout.
    x = torch.from_numpy(batch).contiguous(memory_format=layout)

    def step() -> list[float]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), torch.from_numpy(next(labels)))
        loss.backward()
        optimizer.step()
        return [loss.item()]

    return step


def layer(
    spec: Layer, way: str, array: np.ndarray, threads: int, channels_last: bool
) -> Callable[[], list[torch.Tensor]]:
    """Run one layer on tensors, NCHW in and out. Going through channels-last is timed."""
    torch.set_num_threads(threads)
    learning = way == "backward"
    torch.set_grad_enabled(learning)
    x = torch.from_numpy(array).requires_grad_(learning)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = spec.build(nn).to(x.dtype).train(learning)
    _seed(module, layout)
    function, operands = module, ()
    if way == "ops":
        function, operands = getattr(nn.functional, spec.function), spec.bind(module.state_dict())
    if not (learning or channels_last):
        return lambda: [function(x, *operands)]

    def forward() -> torch.Tensor:
        return function(x.contiguous(memory_format=layout), *operands)

    if not learning:
        return lambda: [forward().contiguous()]
    dy, sources = torch.from_numpy(spec.upstream(forward().shape)), [x, *module.parameters()]

    def both_ways() -> list[torch.Tensor]:
        y = forward()
        dx, *dw = torch.autograd.grad(y, sources, dy.contiguous(memory_format=layout))
        return [y.contiguous(), dx.contiguous(), *dw]

    return both_ways
