"""Each model's optimisers and learning-rate schedule."""

from __future__ import annotations

import torch
from torch import nn

from hpcjobs.runtime import Job, compat

from .muon import Muon
from .options import Options
from .presets import PRESETS

_BIAS_BOOST = 64
_WARM_UP_SHARE = 0.2


class Optimiser:
    """Its whole state is one velocity for each weight, which any card and any torch can take over."""

    def __init__(self, job: Job, options: Options, model: nn.Module, total_steps: int) -> None:
        self._warms_up = options.model != "fast"
        self._total_steps = total_steps
        self._scaler = job.scaler
        self._parts = (_for_fast_net if options.model == "fast" else _for_resnet)(job, options, model)
        self._peak_rates = [(group, group["lr"]) for part in self._parts for group in part.param_groups]
        self.velocities: list[torch.Tensor] = []
        for part in self._parts:
            for weight in (weight for group in part.param_groups for weight in group["params"]):
                self.velocities.append(part.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight)))

    def step(self, number: int) -> None:
        for group, peak in self._peak_rates:
            # A group that ends early goes on at a rate of zero, because DDP allows no freezing in mid-run.
            group["lr"] = peak * self._share_of_peak(min(1, number / (self._total_steps * group.get("until", 1))))
        for part in self._parts:
            self._scaler.step(part)
        self._scaler.update()

    def _share_of_peak(self, progress: float) -> float:
        if self._warms_up:
            return min(0.2 + 0.8 * progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))
        return 1 - progress


def muon_dtype(job: Job) -> torch.dtype:
    """It follows the precision, on which all ranks agree, because every rank must compute the same update."""
    return torch.bfloat16 if job.precision == "bf16" and job.device.type == "cuda" else torch.float32


def _for_fast_net(job: Job, options: Options, model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the filters, and Nesterov SGD for the head and the biases. --lr scales all of them."""
    preset = PRESETS[options.preset]
    filter_rate = options.lr or preset.lr
    rate = preset.head_lr * min(options.batch_size, 2048) / 256 * (filter_rate / preset.lr)
    filters, head, biases = ([each for each in _trained(model) if each.dim() == dimensions] for dimensions in (4, 2, 1))
    boosted = {"lr": rate * _BIAS_BOOST, "weight_decay": preset.head_decay / _BIAS_BOOST}
    groups = [{"params": head, "lr": rate, "weight_decay": preset.head_decay}]
    if preset.whitening_bias_until:
        groups.append({"params": [biases.pop(0)], "until": preset.whitening_bias_until, **boosted})
    groups.append({"params": biases, **boosted})
    sgd = torch.optim.SGD(groups, lr=rate, momentum=0.85, nesterov=True, **compat.batched_sgd(job.device))
    return [Muon(filters, filter_rate, preset.momentum, muon_dtype(job)), sgd]


def _for_resnet(job: Job, options: Options, model: nn.Module) -> list[torch.optim.Optimizer]:
    rate = options.lr or 0.05 * min(options.batch_size, 1024) / 256
    batched = compat.batched_sgd(job.device, has_1x1_filters=True)
    return [torch.optim.SGD(_trained(model), rate, momentum=0.85, weight_decay=5e-4, nesterov=True, **batched)]


def _trained(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
