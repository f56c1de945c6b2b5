"""Muon (Keller Jordan, 2024): momentum, with each update made nearly orthogonal."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch.nn import functional as F

from hpcjobs.runtime import compat
from hpcjobs.runtime.compat import for_each

_ITERATIONS = 3
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # Jordan's quintic: it lifts small singular values steeply.


def orthogonalise(matrices: list[torch.Tensor]) -> None:
    """Move the singular values towards 1 in place, by Newton-Schulz iteration. Cheapest with more columns than rows."""
    linear, cubic, quintic = _POLYNOMIAL
    for_each("div_", matrices, for_each("add", for_each("norm", matrices), 1e-12))
    for original in matrices:
        matrix = original
        for target in [None] * (_ITERATIONS - 1) + [original]:
            gram = F.linear(matrix, matrix)
            factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
            matrix = torch.addmm(matrix, factor, matrix, beta=linear, out=target)


class Muon(torch.optim.Optimizer):
    """For filters that feed a batch norm. It holds their norm fixed, which takes the place of weight decay."""

    _step_supports_amp_scaling = compat.SCALER_INFORMS_OPTIMIZERS  # Else the scaler waits for the device every step.

    def __init__(
        self, filters: Sequence[torch.Tensor], lr: float, momentum: float, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is that of the matrix products. Weights and velocities keep their own."""
        super().__init__(filters, {"lr": lr, "momentum": momentum})
        for weight in filters:
            self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        # One memory in two shapes, so that a single copy reshapes and casts all updates.
        self._directions = [torch.empty(weight.shape, dtype=dtype, device=weight.device) for weight in filters]
        self._matrices = [direction.flatten(1) for direction in self._directions]

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights, momentum = group["params"], group["momentum"]
        velocities = [self.state[weight]["momentum_buffer"] for weight in weights]
        with torch.no_grad():
            gradients = self._unscaled([weight.grad for weight in weights])
            for_each("mul_", velocities, momentum)
            for_each("add_", velocities, gradients)
            for_each("copy_", self._directions, for_each("add", gradients, velocities, alpha=momentum))
            orthogonalise(self._matrices)
            inverse_norms = for_each("reciprocal", for_each("norm", weights))
            for_each("mul_", weights, for_each("mul", inverse_norms, [len(weight) ** 0.5 for weight in weights]))
            for_each("sub_", weights, self._directions, alpha=group["lr"])

    def _unscaled(self, gradients: list[torch.Tensor]) -> list[torch.Tensor]:
        """After an fp16 overflow the gradients count as zero, so that step coasts on momentum."""
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        if scale is None or found_inf is None:
            return gradients
        devices = {gradient.device for gradient in gradients}
        scales = {device: scale.to(device) for device in devices}
        overflowed = {device: found_inf.to(device) > 0 for device in devices}
        return [torch.div(each, scales[each.device]).masked_fill_(overflowed[each.device], 0) for each in gradients]
