"""What the networks have in common."""

from typing import ClassVar

from cycnn import nn


class ImageNetwork(nn.Module):
    """A classifier of colour pictures of any size, which ends in one `Linear` layer.

    Attributes
    ----------
    head_name : str
        The attribute that holds that layer: "fc" or "classifier", as in timm.
    head : Linear
        That layer, whatever its name. Assign to it to replace it.

    Examples
    --------
    >>> model = cycnn.models.create("resnet18").freeze()
    >>> model.head = nn.Linear(model.head.in_features, 2)
    >>> model.output_shape((1, 3, 224, 224))
    (1, 2)
    """

    head_name: ClassVar[str] = "classifier"
    input_shapes = ((None, 3, None, None),)

    @property
    def head(self) -> nn.Linear:
        return getattr(self, self.head_name)

    @head.setter
    def head(self, layer: nn.Module) -> None:
        setattr(self, self.head_name, layer)


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A padded convolution without a bias, for a batch norm to follow."""
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
