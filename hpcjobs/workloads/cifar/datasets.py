"""The data as tensors: CIFAR-10 from disk, or a synthetic stand-in."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

from hpcjobs.runtime import rawbytes
from hpcjobs.runtime.errors import JobError, failure, first_line

from .layouts import Layout
from .options import SYNTHETIC
from .pickled import read_pickled

CLASS_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CLASSES = len(CLASS_NAMES)
SIDE = 32
_PIXEL_BYTES = 3 * SIDE * SIDE


class Images(Protocol):
    """Labelled square images, in memory or in a file."""

    @property
    def labels(self) -> torch.Tensor: ...

    @property
    def side(self) -> int: ...

    def take(self, indices: torch.Tensor) -> torch.Tensor:
        """These images, on the labels' device."""

    def to(self, device: torch.device) -> Images:
        """The same images, as near to `device` as they can be kept."""


class Split(NamedTuple):
    images: torch.Tensor  # uint8: image, row, column, channel.
    labels: torch.Tensor

    @property
    def side(self) -> int:
        return self.images.shape[1]

    def take(self, indices: torch.Tensor) -> torch.Tensor:
        return self.images.index_select(0, indices)

    def to(self, device: torch.device) -> Split:
        return Split(self.images.to(device), self.labels.to(device))


class Dataset(NamedTuple):
    name: str
    train: Images
    test: Images
    fingerprint: str  # Of the content, so a resumed run may find the same data in another place or layout.
    classes: tuple[str, ...] = CLASS_NAMES


def read_cifar(layout: Layout) -> Dataset:
    batches = [_read_batch(path, layout.binary) for path in layout.files]
    full_size = max(len(batch.labels) for batch in batches)
    checksum = 0
    for path, batch in zip(layout.files, batches):
        if len(batch.labels) < full_size:
            raise _damaged(path, f"it has {len(batch.labels)} images, and other batches have {full_size}")
        for tensor in batch:
            checksum = zlib.crc32(rawbytes.to_bytes(tensor), checksum)
    *training, test = batches
    train = Split(torch.cat([batch.images for batch in training]), torch.cat([batch.labels for batch in training]))
    return Dataset("cifar-10", train, test, f"cifar-10 with CRC {checksum:08x}")


def make_synthetic() -> Dataset:
    """A tiled pattern for each class under heavy noise: learnt in a few steps, and the same in every run."""
    generator = torch.Generator().manual_seed(0)
    tiles = torch.randint(0, 96, (CLASSES, 4, 4, 3), generator=generator, dtype=torch.uint8)
    patterns = tiles.repeat(1, SIDE // 4, SIDE // 4, 1)

    def split(size: int) -> Split:
        labels = torch.arange(size) % CLASSES
        noise = torch.randint(0, 160, (size, SIDE, SIDE, 3), generator=generator, dtype=torch.uint8)
        return Split(patterns[labels] + noise, labels)

    return Dataset(SYNTHETIC, split(12800), split(500), SYNTHETIC, tuple(f"pattern {n}" for n in range(CLASSES)))


def _read_batch(path: Path, binary: bool) -> Split:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise failure(f"cannot read {path}: {error.strerror}", "check its permissions") from None
    try:
        rows, labels = _parse_binary(data) if binary else _parse_pickle(data)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise _damaged(path, first_line(error)) from None
    if int(labels.min()) < 0 or int(labels.max()) >= CLASSES:
        raise _damaged(path, f"it has labels outside 0 to {CLASSES - 1}")
    return Split(rows.reshape(-1, 3, SIDE, SIDE).permute(0, 2, 3, 1).contiguous(), labels)


def _parse_binary(data: bytes) -> tuple[torch.Tensor, torch.Tensor]:
    if not data or len(data) % (1 + _PIXEL_BYTES):
        raise ValueError(f"its {len(data)} bytes are not a whole number of images")
    records = rawbytes.to_tensor(data).view(-1, 1 + _PIXEL_BYTES)
    return records[:, 1:], records[:, 0].long()


def _parse_pickle(data: bytes) -> tuple[torch.Tensor, torch.Tensor]:
    batch = read_pickled(data)
    if not batch.labels:
        raise ValueError("it holds no images")
    pixels = rawbytes.to_tensor(batch.pixels)
    rows = pixels.view(_PIXEL_BYTES, -1).t() if batch.column_major else pixels.view(-1, _PIXEL_BYTES)
    return rows, torch.tensor(batch.labels)


def _damaged(path: Path, reason: str) -> JobError:
    return failure(
        f"{path} is damaged ({reason})", "restore it, or delete all six batches and run with --download-only"
    )
