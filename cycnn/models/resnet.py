"""ResNet, with its wide and ResNeXt forms."""

from collections.abc import Sequence

from cycnn import nn
from cycnn.graph import Value
from cycnn.models.base import ImageNetwork, conv


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions and a shortcut."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        self.conv1 = conv(inputs, width, 3, stride)
        self.bn1, self.act1 = nn.BatchNorm2d(width), nn.ReLU()
        self.conv2 = conv(width, outputs, 3, groups=groups)
        self.bn2, self.act2 = nn.BatchNorm2d(outputs), nn.ReLU()
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Value) -> Value:
        y = self.act1(self.bn1(self.conv1(x)))
        return self.act2(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    """A 3x3 convolution between two 1x1 ones, and a shortcut."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        self.conv1 = conv(inputs, width, 1)
        self.bn1, self.act1 = nn.BatchNorm2d(width), nn.ReLU()
        self.conv2 = conv(width, width, 3, stride, groups)
        self.bn2, self.act2 = nn.BatchNorm2d(width), nn.ReLU()
        self.conv3 = conv(width, outputs, 1)
        self.bn3, self.act3 = nn.BatchNorm2d(outputs), nn.ReLU()
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Value) -> Value:
        y = self.act1(self.bn1(self.conv1(x)))
        y = self.act2(self.bn2(self.conv2(y)))
        return self.act3(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(ImageNetwork):
    """A residual network, by default ResNet-18.

    Parameters
    ----------
    depths : four ints
        The blocks in each stage.
    bottleneck : bool
        Whether a block has three convolutions, and four times the channels.
    width, groups : int
        The channels inside the first stage's blocks, and the groups that they fall into.
    num_classes : int
    """

    head_name = "fc"

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 2, 2),
        bottleneck: bool = False,
        width: int = 64,
        groups: int = 1,
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        self.conv1 = conv(3, 64, 7, 2)
        self.bn1, self.act1, self.maxpool = nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        block = Bottleneck if bottleneck else BasicBlock
        stages, inputs = [], 64
        for stage, depth in enumerate(depths):
            stages.append(nn.Sequential())
            outputs = (256 if bottleneck else 64) << stage
            for index in range(depth):
                stride = 2 if stage and not index else 1
                stages[-1].append(block(inputs, width << stage, outputs, stride, groups))
                inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(inputs, num_classes)

    def forward(self, x: Value) -> Value:
        x = self.maxpool(self.act1(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.global_pool(x))
