"""Augmented batches. A step's batch depends only on the seed and the step, so there is no random state to save."""

from __future__ import annotations

import hashlib

import torch

from .datasets import Images

_MOST_SHIFT = 2
_SHIFTS = 2 * _MOST_SHIFT + 1


def normalise(images: torch.Tensor) -> torch.Tensor:
    """Stored images as the models take them: image, channel, row, column, with about zero mean and unit variance."""
    return images.permute(0, 3, 1, 2).float().sub_(120).div_(64)


def _pixel_maps(side: int) -> torch.Tensor:
    """For each way to augment an image, the pixels to read: by shift of rows, then of columns, then mirroring."""
    positions = torch.arange(side) + torch.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)[:, None]
    shifted = side - 1 - (side - 1 - positions.abs()).abs()  # Reflected at both edges.
    columns = torch.stack([shifted, side - 1 - shifted], dim=1).view(-1, side)
    return (shifted[:, None, :, None] * side + columns[None, :, None, :]).view(-1, side * side)


class Batches:
    """One rank's share of every global batch. Shares differ by at most one image."""

    def __init__(self, split: Images, batch_size: int, seed: int, rank: int = 0, world_size: int = 1) -> None:
        self._split = split
        self._seed = seed
        self._batch_size = batch_size
        self._share = slice(rank * batch_size // world_size, (rank + 1) * batch_size // world_size)
        self._size = len(split.labels)
        self._device = split.labels.device
        self._mirrored_first = torch.randint(0, 2, (self._size,), generator=self._generator("mirror"))
        self._pixel_maps = _pixel_maps(split.side).to(self._device)
        self._first_pixels = torch.arange(self._share.stop - self._share.start, device=self._device)[:, None]
        self._first_pixels *= split.side**2
        self._draw_epoch(0)

    def at(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        epoch, position = divmod(step, self._size // self._batch_size)
        if epoch != self._epoch:
            self._draw_epoch(epoch)
        start = position * self._batch_size
        chosen, ways = self._plan[:, start + self._share.start : start + self._share.stop].unbind()
        images = self._split.take(chosen)
        pixels = self._pixel_maps.index_select(0, ways).add_(self._first_pixels).flatten()
        return normalise(images.view(-1, 3).index_select(0, pixels).view_as(images)), self._split.labels[chosen]

    def _draw_epoch(self, epoch: int) -> None:
        """Plan the order of the images, and the pixel map of each."""
        generator = self._generator(f"epoch {epoch}")
        self._epoch = epoch
        order = torch.randperm(self._size, generator=generator)
        shifts = torch.randint(_SHIFTS, (self._size, 2), generator=generator)
        ways = (shifts[:, 0] * _SHIFTS + shifts[:, 1]) * 2 + (self._mirrored_first + epoch) % 2
        self._plan = torch.stack([order, ways[order]]).to(self._device)

    def _generator(self, purpose: str) -> torch.Generator:
        digest = hashlib.sha256(f"{self._seed} {purpose}".encode()).digest()
        return torch.Generator().manual_seed(int.from_bytes(digest[:4], "big"))
