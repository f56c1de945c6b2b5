"""The presets. docs/figures.md gives their measured accuracy and cost, so measure again after any change."""

from __future__ import annotations

from typing import NamedTuple


class Preset(NamedTuple):
    epochs: float
    batch_size: int
    test_views: int = 2
    deterministic: bool = True
    # The rest concerns only the fast net.
    widths: tuple[int, ...] = ()
    lr: float = 0.0  # Of the filters, as is the momentum.
    momentum: float = 0.7
    head_lr: float = 0.22  # For a batch of 256.
    head_decay: float = 2.3e-3
    norm_momentum: float = 0.2
    whitening_bias_until: float = 0.0  # The share of the steps that trains this bias. With 0 there is none.
    early_scales: tuple[tuple[float, float], ...] = ()  # Until this share of the steps, shrink images to this scale.

    def scale_at(self, step: int, total_steps: int) -> float:
        return next((scale for until, scale in self.early_scales if step < until * total_steps), 1.0)


PRESETS = {
    "default": Preset(9.8, 500, widths=(48, 160, 192), lr=0.11, early_scales=((0.3, 24 / 32), (0.55, 28 / 32))),
    "quick": Preset(1.3, 256, widths=(32, 64, 128), lr=0.12, early_scales=((0.4, 20 / 32), (0.7, 24 / 32))),
    # The settings of airbench94 with Muon. The FLOPs that PadForPooling saves pay for a ninth epoch.
    "best": Preset(
        9,
        2000,
        test_views=6,
        deterministic=False,
        widths=(64, 256, 256),
        lr=0.24,
        momentum=0.6,
        head_lr=0.212,
        head_decay=2.415e-3,
        norm_momentum=0.4,
        whitening_bias_until=1 / 3,
    ),
}
