"""The convolutional networks that `--arch` names."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from xornet.graph.layers import Size
from xornet.precision import Precision
from xornet.torch.layers import BinaryConv2d


def _has_signs(precision: str) -> bool:
    return Precision.named(precision).has_signs


def _activated_conv(precision: str, inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    """An XNOR convolution's own sign is its activation."""
    options = {"kernel_size": 3, "stride": stride, "padding": 1, "bias": False}
    if precision == "float":
        return [nn.ReLU(), nn.Conv2d(inputs, outputs, **options)]  # type: ignore[arg-type]
    conv = BinaryConv2d(inputs, outputs, precision=precision, **options)  # type: ignore[arg-type]
    return [conv] if _has_signs(precision) else [nn.ReLU(), conv]


class _Shortcut(nn.Module):
    def __init__(self, body: list[nn.Module], bypass: nn.Module | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.bypass = bypass or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.bypass(x)


class _Doubled(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, x], dim=1)


def _convnet(size: Size, classes: int, precision: str) -> nn.Module:
    """Four binary convolutions, each with a shortcut that carries real values past its sign."""

    def unit(inputs: int, outputs: int) -> nn.Module:
        body = [nn.BatchNorm2d(inputs), *_activated_conv(precision, inputs, outputs)]
        body += [nn.ReLU()] if _has_signs(precision) else []
        return _Shortcut(body, _Doubled() if outputs > inputs else None)

    def halve() -> nn.Module:
        return nn.MaxPool2d(2, ceil_mode=True)

    channels, height, width = size
    return nn.Sequential(
        *(nn.Conv2d(channels, 64, 3, padding=1), halve(), nn.ReLU()),
        *(unit(64, 64), unit(64, 128), halve()),
        *(unit(128, 128), unit(128, 256), halve()),
        *(
            nn.BatchNorm2d(256),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(256 * -(-height // 8) * -(-width // 8), classes),
        ),
    )


def _vgg_small(size: Size, classes: int, precision: str) -> nn.Module:
    channels, height, width = size
    layers: list[nn.Module] = [
        nn.Conv2d(channels, 128, 3, padding=1, bias=False),
        nn.BatchNorm2d(128),
    ]
    for inputs, outputs in (128, 128), (128, 256), (256, 256), (256, 512), (512, 512):
        pool = [nn.MaxPool2d(2, ceil_mode=True)] if inputs == outputs else []
        layers += *_activated_conv(precision, inputs, outputs), *pool, nn.BatchNorm2d(outputs)
    last = nn.Hardtanh() if _has_signs(precision) else nn.ReLU()
    return nn.Sequential(
        *layers, last, nn.Flatten(), nn.Linear(512 * -(-height // 8) * -(-width // 8), classes)
    )


def _bireal18(size: Size, classes: int, precision: str) -> nn.Module:
    """ResNet-18's layers with a shortcut around each (Liu et al., 2018). Small images keep their size."""
    layers: list[nn.Module] = [nn.Conv2d(size[0], 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)]
    if min(size[1:]) > 64:
        layers = [
            nn.Conv2d(size[0], 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.MaxPool2d(3, 2, 1),
        ]
    inputs = 64
    for outputs in [width for width in (64, 128, 256, 512) for _ in range(4)]:
        bypass = None
        if outputs > inputs:
            narrow = nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(inputs, outputs, 1, bias=False)
            bypass = nn.Sequential(*narrow, nn.BatchNorm2d(outputs))
        body = [
            *_activated_conv(precision, inputs, outputs, outputs // inputs),
            nn.BatchNorm2d(outputs),
        ]
        layers.append(_Shortcut(body, bypass))
        inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


class Network(NamedTuple):
    build: Callable[[Size, int, str], nn.Module]
    """From an image's (channels, height, width), the number of classes and the precision."""
    image_side: int
    """What image files of mixed or larger sizes are scaled to."""
    epochs: int


NETWORKS = {
    "convnet": Network(_convnet, 32, 14),
    "vgg-small": Network(_vgg_small, 32, 60),
    "bireal18": Network(_bireal18, 224, 60),
}
