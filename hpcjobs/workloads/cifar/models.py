"""The models, each also as a chain of layers that can be split over devices."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from hpcjobs.runtime.errors import failure, first_line

from .batches import normalise
from .datasets import Dataset
from .fast_net import fast_net
from .options import Options
from .presets import PRESETS

_WHITENING_PIXELS = 1000 * 32 * 32


def build_model(options: Options, data: Dataset) -> nn.Module:
    torch.manual_seed(options.seed)
    if options.model == "resnet18":
        return _resnet18(len(data.classes))
    count = min(len(data.train.labels), max(1, _WHITENING_PIXELS // data.train.side**2))
    return fast_net(PRESETS[options.preset], len(data.classes), normalise(data.train.take(torch.arange(count))))


def layers_of(model: nn.Module) -> list[nn.Module]:
    """Layers that share the model's weights and, applied in turn, compute what it does."""
    if isinstance(model, nn.Sequential):
        return list(model)
    resnet: Any = model
    stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
    head = nn.Sequential(resnet.avgpool, nn.Flatten(), resnet.fc)
    return [stem, *resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4, head]


def _resnet18(classes: int) -> nn.Module:
    try:
        from torchvision.models import resnet18
    except Exception as error:  # A mismatched torchvision can raise nearly anything.
        raise failure(
            f"--model resnet18 needs torchvision, which cannot be imported: {first_line(error)}",
            f"install the torchvision that matches torch {torch.__version__}, or use `--model fast`",
        ) from None
    model: nn.Module = resnet18(num_classes=classes)
    return model
