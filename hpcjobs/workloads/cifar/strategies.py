"""Put a model on its devices and wrap it for a strategy."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import nn

from hpcjobs.runtime import Job, compat

from .assignment import assign_layers
from .models import layers_of


class Chain(nn.Module):
    """Layers in turn, each on its own device or, without `devices`, wherever the input is. Logits come back to it."""

    def __init__(self, layers: Sequence[nn.Module], devices: Sequence[torch.device] | None, precision: str) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self._devices = devices
        self._precision = precision

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = images
        # Autocast belongs in here, because DataParallel's threads would turn an outer bf16 into fp16.
        with compat.autocast(images.device, self._precision):
            for index, layer in enumerate(self.layers):
                features = layer(features.to(self._devices[index]) if self._devices else features)
        return features.to(images.device)


class Spread:
    """A model as `strategy` lays it out. Both modules share its weights, and take batches on the first device."""

    def __init__(self, job: Job, strategy: str, model: nn.Module, compiled: bool = False) -> None:
        layers = layers_of(model)
        self.memory_format = compat.best_memory_format(job.device, job.precision)
        self.layer_devices = [job.devices[index] for index in assign_layers(strategy, len(layers), len(job.devices))]
        for layer, device in zip(layers, self.layer_devices):
            layer.to(device, memory_format=self.memory_format)  # type: ignore[call-overload]
        self.for_evaluation = Chain(layers, self.layer_devices, "fp32")

        split = len(set(self.layer_devices)) > 1
        module: nn.Module = Chain(layers, self.layer_devices if split else None, job.precision)
        if strategy == "data-parallel" and len(job.devices) > 1:
            module = nn.DataParallel(module, job.devices)
        elif job.world_size > 1:
            module = job.ddp(module, **compat.ddp_without_buffer_sync())
        # Three image sizes are cheaper as three fixed graphs than as one that takes any size.
        self.for_training = torch.compile(module, dynamic=False) if compiled else module
        self._device = job.device

    def ready(self, images: torch.Tensor) -> torch.Tensor:
        return self.moved(images).contiguous(memory_format=self.memory_format)

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        """A streamed batch is still on the host. From pinned memory, its copy does not wait for the device."""
        return tensor if tensor.device == self._device else tensor.pin_memory().to(self._device, non_blocking=True)
