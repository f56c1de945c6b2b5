"""An HDF5 file as the trainer's data. Streamed or preloaded, it gives the same batches."""

from __future__ import annotations

from pathlib import Path

import torch

from hpcjobs.runtime import rawbytes
from hpcjobs.runtime.errors import failure

from ..hdf5.reading import StoredSplit, open_file
from .datasets import SIDE, Dataset, Images, Split

_PRELOAD_BYTES = 2**24  # At a time.


class Streamed:
    """Only the labels are in memory, and they stay on the host, where the file is read."""

    def __init__(self, stored: StoredSplit) -> None:
        self.labels = torch.tensor(stored.labels)
        self.side = stored.side
        self._stored = stored

    def take(self, indices: torch.Tensor) -> torch.Tensor:
        return _as_tensor(self._stored.read_each(indices.tolist()), self.side)

    def to(self, device: torch.device) -> Streamed:
        return self


def read_hdf5(path: Path, stream: bool) -> Dataset:
    file = open_file(path)
    if file.train.side < SIDE:
        raise failure(f"{path} has images of {file.train.side} pixels a side", f"convert with `--size {SIDE}` or more")
    splits: list[Images] = [Streamed(each) if stream else _preloaded(each) for each in (file.train, file.test)]
    return Dataset(file.name, splits[0], splits[1], file.fingerprint, file.classes)


def _preloaded(stored: StoredSplit) -> Split:
    images = torch.empty(len(stored.labels), stored.side, stored.side, 3, dtype=torch.uint8)
    count = max(1, _PRELOAD_BYTES // images[0].numel())
    for start in range(0, len(images), count):
        images[start : start + count] = _as_tensor(stored.read_run(start, start + count), stored.side)
    return Split(images, torch.tensor(stored.labels))


def _as_tensor(pixels: bytes, side: int) -> torch.Tensor:
    return rawbytes.to_tensor(pixels).view(-1, side, side, 3)
