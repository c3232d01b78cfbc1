"""ImageNet networks under timm's layer names, and their published weights."""

from cycnn.models.architectures import ARCHITECTURES, create
from cycnn.models.base import ImageNetwork
from cycnn.models.loading import pretrained
from cycnn.models.mobile import EfficientNet, MobileNetV2, MobileNetV3
from cycnn.models.resnet import ResNet

__all__ = [
    "ARCHITECTURES",
    "EfficientNet",
    "ImageNetwork",
    "MobileNetV2",
    "MobileNetV3",
    "ResNet",
    "create",
    "pretrained",
]
