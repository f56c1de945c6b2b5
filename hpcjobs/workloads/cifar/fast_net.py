"""A shallow, wide net for 32x32 images. It also takes smaller ones, down to 20x20."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from hpcjobs.runtime import compat

from .presets import Preset

_PATCH = 2
_WHITE_CHANNELS = 2 * 3 * _PATCH * _PATCH  # Each direction and its negative, so the activation loses nothing.


def fast_net(preset: Preset, classes: int, sample: torch.Tensor) -> nn.Sequential:
    """`sample` holds training images, from which the first layer takes its statistics."""
    widths, momentum = preset.widths, preset.norm_momentum
    layers: list[nn.Module] = [Whitening(sample, bias=preset.whitening_bias_until > 0)]
    for inputs, width in zip((_WHITE_CHANNELS, *widths), widths):
        layers += [_halving_layer(inputs, width, momentum), _plain_layer(width, momentum)]
    return nn.Sequential(*layers, Head(widths[-1], classes))


class Whitening(nn.Conv2d):
    """Frozen filters that decorrelate the pixels of each patch."""

    def __init__(self, sample: torch.Tensor, bias: bool = False) -> None:
        super().__init__(3, _WHITE_CHANNELS, _PATCH, bias=bias)
        patches = F.unfold(sample, _PATCH, stride=_PATCH).transpose(1, 2).flatten(0, 1).double()
        variances, directions = compat.eigh(patches.t() @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).t().reshape(-1, 3, _PATCH, _PATCH)
        self.weight.requires_grad_(False).copy_(torch.cat([filters, -filters]))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return F.gelu(super().forward(images))


class PadForPooling(nn.Module):
    """Pad for a 3x3 convolution, but so that it skips the odd last row and column, which pooling would drop."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        far_edge = 1 - features.shape[-1] % 2
        return F.pad(features, [1, far_edge, 1, far_edge])


class Head(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, classes, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.linear(F.max_pool2d(features, features.shape[-1]).flatten(1))
        return logits / 9  # Small logits keep the high learning rate stable.


def _halving_layer(inputs: int, width: int, momentum: float) -> nn.Module:
    convolution = _convolution(inputs, width, padding=0)
    return nn.Sequential(PadForPooling(), convolution, nn.MaxPool2d(2), _norm(width, momentum), nn.GELU())


def _plain_layer(width: int, momentum: float) -> nn.Module:
    return nn.Sequential(_convolution(width, width, padding=1), _norm(width, momentum), nn.GELU())


def _convolution(inputs: int, outputs: int, padding: int) -> nn.Module:
    """It starts by passing its input through, with random filters in the extra channels."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False)
    nn.init.dirac_(layer.weight.data[:inputs])
    return layer


def _norm(channels: int, momentum: float) -> nn.Module:
    layer = nn.BatchNorm2d(channels, momentum=momentum)
    layer.weight.requires_grad = False  # The next convolution can learn any scale.
    return layer
