"""One training step, and all the state that steps change."""

from __future__ import annotations

import copy
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import functional as F

from hpcjobs.runtime import Job
from hpcjobs.workloads.common.timing import seconds_of

from .batches import Batches
from .datasets import Images
from .optimising import Optimiser
from .options import Options
from .presets import PRESETS
from .strategies import Spread

_LABEL_SMOOTHING = 0.2


def smoothed_loss_sum(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    log_chances = F.log_softmax(logits.float(), dim=1)
    missed = F.nll_loss(log_chances, labels, reduction="sum")
    return (1 - _LABEL_SMOOTHING) * missed - _LABEL_SMOOTHING * log_chances.mean(dim=1).sum()


class Learner:
    def __init__(self, job: Job, options: Options, model: torch.nn.Module, train: Images, total_steps: int) -> None:
        self.total_steps = total_steps
        self.steps_in_an_epoch = len(train.labels) // options.batch_size
        self.steps = 0
        self.model = model
        self.spread = Spread(job, options.strategy, model, options.compile)
        self._job = job
        self._options = options
        self._batches = Batches(train.to(job.device), options.batch_size, options.seed, job.rank, job.world_size)
        self._optimiser = Optimiser(job, options, model, total_steps)
        self.spare_pass_seconds = seconds_of(self._settle_gradient_buckets, job.device) if job.world_size > 1 else 0.0

    def step(self) -> torch.Tensor:
        """Train on the next batch. Return this rank's part of the global batch's mean loss, still on the device."""
        return self.learn(*self.batch_at(self.steps))

    def scale_at(self, step: int) -> float:
        return PRESETS[self._options.preset].scale_at(step, self.total_steps) if self._options.model == "fast" else 1

    def batch_at(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = map(self.spread.moved, self._batches.at(step))
        scale = self.scale_at(step)
        if scale < 1:
            images = F.interpolate(images, size=round(images.shape[-1] * scale), mode="bilinear", align_corners=False)
        return self.spread.ready(images), labels

    def learn(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = self.backward(images, labels)
        self._optimiser.step(self.steps)
        self.steps += 1
        return loss

    def backward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self.model.zero_grad()
        loss = smoothed_loss_sum(self.spread.for_training(images), labels) / self._options.batch_size
        # DDP averages over ranks; undoing that gives every image the same weight, also in unequal shares.
        torch.autograd.backward(self._job.scaler.scale(loss * self._job.world_size))
        return loss.detach()

    def adopt_first_ranks_buffers(self) -> None:
        """Batch-norm statistics differ by rank and do not affect training. Rank 0's are saved, and evaluated."""
        if self._job.world_size > 1:
            for buffer in self.model.buffers():
                dist.broadcast(buffer, 0)

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "model": self.model.state_dict(),
            "velocities": self._optimiser.velocities,
            "scaler": self._job.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.model.load_state_dict(state["model"])
        for velocity, saved in zip(self._optimiser.velocities, state["velocities"]):
            velocity.copy_(saved)
        if state["scaler"]:  # Empty when the last card needed no loss scaling.
            self._job.scaler.load_state_dict(state["scaler"])

    def _settle_gradient_buckets(self) -> None:
        """DDP regroups gradients after its first pass, which changes their rounding. Spend that pass on nothing."""
        untouched = copy.deepcopy(self.model.state_dict())
        self.backward(*self.batch_at(0))
        self.model.load_state_dict(untouched)
