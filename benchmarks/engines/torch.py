"""PyTorch."""

from collections.abc import Callable

import torch
import torch._dynamo  # The first optimiser imports it: count that memory as import, not training.
from torch import nn

from benchmarks.networks import Network, seeded


def training(network: Network, threads: int, channels_last: bool) -> Callable[[], list[float]]:
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into slow denormals.
    torch.set_num_threads(threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = nn.Sequential(*network.layers(nn))
    for layer in model.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
    model.load_state_dict({k: torch.from_numpy(v) for k, v in seeded(model.state_dict()).items()})
    model.to(memory_format=layout)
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
