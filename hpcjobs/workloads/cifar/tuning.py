"""Process-wide settings that trade exactness for speed."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import torch

from hpcjobs.runtime import compat

from .options import Options
from .presets import PRESETS

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


class Tuning(NamedTuple):
    deterministic: bool  # Only then can a resumed run match an uninterrupted one.
    tf32: bool

    def notes(self, precision: str) -> list[str]:
        notes = []
        if self.tf32 and precision == "fp32":
            notes.append("fp32 uses TF32, with 10 bits of mantissa in products; `--tf32 false` turns that off")
        if not self.deterministic:
            notes.append("the fastest kernels are used, so runs differ slightly; `--deterministic` turns that off")
        return notes


def tune_for(device: torch.device, options: Options) -> Tuning:
    if device.type == "cpu":
        _keep_freed_memory()
        return Tuning(deterministic=True, tf32=False)
    rocm = bool(getattr(torch.version, "hip", None))
    usually = PRESETS[options.preset].deterministic and not rocm  # MIOpen's main kernels are not deterministic.
    deterministic = usually if options.deterministic is None else options.deterministic
    torch.backends.cudnn.deterministic = deterministic
    if not rocm:  # MIOpen makes a quick search by itself, and this would make it a very long one.
        torch.backends.cudnn.benchmark = not deterministic
    if compat.has_tf32(device):
        compat.allow_tf32(options.tf32)
    return Tuning(deterministic, options.tf32 and compat.has_tf32(device))


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, so every step would fault in all its activations again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
