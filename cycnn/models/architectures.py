"""The networks by timm's names."""

from collections.abc import Callable
from functools import partial

from cycnn.errors import ModelError
from cycnn.models.base import ImageNetwork
from cycnn.models.mobile import EfficientNet, MobileNetV2, MobileNetV3
from cycnn.models.resnet import ResNet

_resnet50 = partial(ResNet, (3, 4, 6, 3), bottleneck=True)
_resnet101 = partial(ResNet, (3, 4, 23, 3), bottleneck=True)

#: What builds each architecture, given ``num_classes``.
ARCHITECTURES: dict[str, Callable[..., ImageNetwork]] = {
    "resnet18": ResNet,
    "resnet26": partial(ResNet, bottleneck=True),
    "resnet34": partial(ResNet, (3, 4, 6, 3)),
    "resnet50": _resnet50,
    "resnet101": _resnet101,
    "resnet152": partial(ResNet, (3, 8, 36, 3), bottleneck=True),
    "wide_resnet50_2": partial(_resnet50, width=128),
    "wide_resnet101_2": partial(_resnet101, width=128),
    "resnext50_32x4d": partial(_resnet50, width=128, groups=32),
    "resnext101_32x8d": partial(_resnet101, width=256, groups=32),
    "mobilenetv2_050": partial(MobileNetV2, 0.5),
    "mobilenetv2_100": MobileNetV2,
    "mobilenetv2_140": partial(MobileNetV2, 1.4),
    "mobilenetv3_small_050": partial(MobileNetV3, small=True, width=0.5),
    "mobilenetv3_small_075": partial(MobileNetV3, small=True, width=0.75),
    "mobilenetv3_small_100": partial(MobileNetV3, small=True),
    "mobilenetv3_large_100": MobileNetV3,
    "efficientnet_b0": EfficientNet,
    "efficientnet_b1": partial(EfficientNet, 1.0, 1.1),
    "efficientnet_b2": partial(EfficientNet, 1.1, 1.2),
    "efficientnet_b3": partial(EfficientNet, 1.2, 1.4),
    "efficientnet_b4": partial(EfficientNet, 1.4, 1.8),
    "efficientnet_b5": partial(EfficientNet, 1.6, 2.2),
}


def create(architecture: str, num_classes: int = 1000) -> ImageNetwork:
    """Build one of `ARCHITECTURES`, such as "resnet18", with random weights."""
    if architecture not in ARCHITECTURES:
        raise ModelError(
            f"the architecture {architecture!r} is not built in: export the model to ONNX, "
            f"or choose one of {', '.join(ARCHITECTURES)}"
        )
    return ARCHITECTURES[architecture](num_classes=num_classes)
