"""Time work on a device."""

from __future__ import annotations

import time
from typing import Callable

import torch


def time_rounds(one_round: Callable[[], object], device: torch.device, warmup: int, rounds: int) -> list[float]:
    """The seconds that each round after the warm-up took."""
    seconds = []
    _wait_for(device)
    for _ in range(warmup + rounds):
        start = time.perf_counter()
        one_round()
        _wait_for(device)
        seconds.append(time.perf_counter() - start)
    return seconds[warmup:]


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    return time_rounds(work, device, warmup=0, rounds=1)[0]


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":  # A call to a GPU returns once the work is queued.
        torch.cuda.synchronize(device)
