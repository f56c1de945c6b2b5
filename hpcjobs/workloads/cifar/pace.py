"""The steady speed, apart from the steps in which libraries start, search for kernels or compile."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass
class Pace:
    """Totals over all restarts."""

    warmup_seconds: float = 0.0
    steady_seconds: float = 0.0
    steady_steps: int = 0

    def add(self, steps: int, seconds: float, warmups: list[float]) -> None:
        """`warmups` holds the seconds of those among the steps that were not steady."""
        self.warmup_seconds += sum(warmups)
        if steps > len(warmups):
            self.steady_seconds += seconds - sum(warmups)
            self.steady_steps += steps - len(warmups)

    def metrics(self, batch_size: int) -> dict[str, float | None]:
        speed = round(self.steady_steps * batch_size / self.steady_seconds, 1) if self.steady_steps else None
        return {
            "warmup_seconds": round(self.warmup_seconds, 3),
            "steady_seconds": round(self.steady_seconds, 3),
            "steady_steps": self.steady_steps,
            "steady_images_per_second": speed,
        }
