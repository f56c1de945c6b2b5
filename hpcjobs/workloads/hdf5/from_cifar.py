"""CIFAR-10, or the synthetic data, as the trainer reads it."""

from __future__ import annotations

from pathlib import Path

import torch

from hpcjobs.runtime import rawbytes

from ..cifar.datasets import Images, make_synthetic, read_cifar
from ..cifar.download import ensure_data
from ..cifar.options import SYNTHETIC
from .writing import NewSplit, Source

_IMAGES_IN_A_BLOCK = 1000


def cifar_source(data: str) -> Source:
    found = make_synthetic() if data == SYNTHETIC else read_cifar(ensure_data(Path(data).absolute()))
    train, test = _split(found.train), _split(found.test)
    # With the same fingerprint, a run that began on the folder can resume on the file.
    return Source(found.name, found.classes, found.train.side, train, test, found.fingerprint)


def _split(images: Images) -> NewSplit:
    blocks = torch.split(torch.arange(len(images.labels)), _IMAGES_IN_A_BLOCK)
    return NewSplit(images.labels.tolist(), (rawbytes.to_bytes(images.take(indices)) for indices in blocks))
