"""A small ResNet: critlab --model critlab.examples.resnet:build --set depth=6"""

from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, norm: bool, skip: bool) -> None:
        super().__init__()
        self.skip = skip
        self.branch = nn.Sequential(
            *convolution(width, width, norm), nn.ReLU(), *convolution(width, width, norm)
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.branch(x)
        return (x + y if self.skip else y).relu()


def convolution(inputs: int, outputs: int, norm: bool, stride: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=not norm)
    return [layer, nn.BatchNorm2d(outputs)] if norm else [layer]


def build(
    input_shape: tuple[int, ...],
    num_classes: int,
    depth: int = 3,
    width: int = 16,
    scheme: str = "he",
    norm: bool = True,
    skip: bool = True,
) -> nn.Module:
    """`depth` blocks of two convolutions, whose weights are drawn by `scheme`."""
    model = nn.Sequential()
    model.add_module("stem", nn.Sequential(*convolution(input_shape[0], width, norm, 2), nn.ReLU()))
    for index in range(depth):
        model.add_module(f"block{index + 1}", Block(width, norm, skip))
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, num_classes)
    model.add_module("head", nn.Sequential(*head))
    schemes = {
        "he": nn.init.kaiming_normal_,
        "xavier": nn.init.xavier_normal_,
        "orthogonal": nn.init.orthogonal_,
    }
    if scheme not in schemes:
        raise ValueError(f"scheme must be one of {', '.join(schemes)}, not {scheme!r}")
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            schemes[scheme](layer.weight)  # type: ignore[operator]
    return model
