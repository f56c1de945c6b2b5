"""The training loop: progress, the learning curve, checkpoints, resuming and stopping."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import Any

import torch

from hpcjobs.runtime import Job, checkpoints
from hpcjobs.runtime.errors import failure
from hpcjobs.runtime.group import Group
from hpcjobs.workloads.common.timing import seconds_of

from .datasets import Dataset
from .evaluation import Accuracy, evaluate
from .learner import Learner
from .log import log
from .options import Options
from .pace import Pace
from .progress import passes_a_mark, show_progress

_STEPS_BETWEEN_REVIEWS = 10  # A review waits for the device.
_CURVE_POINTS = 200
_VERSION = 2  # Of the models and the saved state. A checkpoint of another version cannot be continued.


class Loop:
    def __init__(self, job: Job, group: Group, options: Options, learner: Learner, data: Dataset) -> None:
        self.seconds = self.cpu_seconds = 0.0  # Spent on steps, in this run and those that it resumes.
        self.pace = Pace(warmup_seconds=learner.spare_pass_seconds)
        self.resumes = 0
        self.history: list[dict[str, float]] = []
        self._job = job
        self._group = group
        self._options = options
        self._learner = learner
        self._warm_scales: set[float] = set()
        self._test = data.test.to(job.device)
        self._path = job.folder / checkpoints.FILE_NAME
        names = ("model", "preset", "epochs", "batch_size", "max_steps", "lr", "precision", "seed")
        self._settings = {"data": data.fingerprint, **{name: getattr(options, name) for name in names}}

    def resume(self) -> None:
        saved = self._job.load_checkpoint()
        if saved is None:
            return
        self._require_same_settings(saved)
        self._learner.restore(saved["learner"])
        self.seconds, self.cpu_seconds, self.history = saved["seconds"], saved["cpu_seconds"], saved["history"]
        self.pace = Pace(**saved.get("pace", {}))  # The first release saved none.
        self.pace.warmup_seconds += self._learner.spare_pass_seconds
        self.resumes = saved["resumes"] + 1
        self._log(f"resuming at step {self._learner.steps} from {self._path}")
        if saved["layout"] != self._layout():
            self._log(f"the checkpoint was trained on {saved['layout']}, so no uninterrupted run gives these weights")

    def run(self) -> bool:
        """Train to the end and return True, or to a stop request and return False."""
        learner = self._learner
        saved_at = time.monotonic()
        while learner.steps < learner.total_steps:
            first_step = learner.steps
            own_loss, stopping = self._steps_until_review()
            save_due = time.monotonic() - saved_at >= self._options.checkpoint_seconds
            loss, votes_to_save = self._group.sum([own_loss, save_due])
            self._review(first_step, loss)
            if stopping or (votes_to_save and learner.steps < learner.total_steps):
                self._save()
                saved_at = time.monotonic()
            if stopping:
                return False
        return True

    def measure(self, views: int = 2) -> Accuracy:
        """Evaluate now, and note it at the curve's last point."""
        accuracy = evaluate(self._learner, self._test, self._group, views)
        self.history[-1]["accuracy"] = accuracy.plain
        return accuracy

    def _steps_until_review(self) -> tuple[float, bool]:
        """Return this rank's part of their mean loss, and whether the job must stop."""
        learner = self._learner
        started, cpu_started = time.monotonic(), time.process_time()
        losses: list[torch.Tensor] = []
        warmups = []
        while True:
            scale = learner.scale_at(learner.steps)
            if scale in self._warm_scales:
                losses.append(learner.step())
            else:  # Kernels are chosen and compiled for each image size.
                self._warm_scales.add(scale)
                warmups.append(seconds_of(lambda: losses.append(learner.step()), self._job.device))
            finished = learner.steps == learner.total_steps
            stopping = not finished and self._job.should_stop()
            if finished or stopping or learner.steps % _STEPS_BETWEEN_REVIEWS == 0 or self._evaluation_due():
                break
        loss = torch.stack(losses).mean().item()
        seconds = time.monotonic() - started
        self.seconds += seconds
        self.pace.add(len(losses), seconds, warmups)
        self.cpu_seconds += time.process_time() - cpu_started
        return loss, stopping

    def _review(self, first_step: int, loss: float) -> None:
        step, total = self._learner.steps, self._learner.total_steps
        if not math.isfinite(loss):
            raise failure(
                f"the loss is not finite ({loss}) by step {step}",
                "lower --lr" if self._job.precision == "fp32" else "lower --lr, or use `--precision fp32`",
            )
        if self._job.rank == 0:
            show_progress(first_step, step, total, loss, self.seconds)
        if self._evaluation_due() or passes_a_mark(first_step, step, total, _CURVE_POINTS):
            epoch = round(step / self._learner.steps_in_an_epoch, 4)
            self.history.append({"step": step, "epoch": epoch, "loss": round(loss, 5)})
        if self._evaluation_due():
            self._log(f"step {step}/{total}: accuracy {self.measure().plain:.2%}")

    def _evaluation_due(self) -> bool:
        """Before the end, that is. The final evaluation is the caller's."""
        learner, epochs = self._learner, self._options.eval_epochs
        if not epochs or learner.steps == learner.total_steps:
            return False
        return learner.steps % max(1, round(min(epochs * learner.steps_in_an_epoch, learner.total_steps))) == 0

    def _save(self) -> None:
        state = {
            "cifar_version": _VERSION,
            "cifar_settings": self._settings,
            "layout": self._layout(),
            "learner": self._learner.state(),
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "pace": dataclasses.asdict(self.pace),
            "history": self.history,
            "resumes": self.resumes,
        }
        with self._group.failing_together():
            self._job.save_checkpoint(state)
        self._log(f"saved a checkpoint at step {self._learner.steps}")

    def _require_same_settings(self, state: dict[str, Any]) -> None:
        if state.get("cifar_version") != _VERSION:
            owner = "another version of the trainer" if "cifar_settings" in state else "another program"
            raise failure(f"checkpoint {self._path} belongs to {owner}", "use another --out")
        saved = state["cifar_settings"]
        differences = [
            f"--{name.replace('_', '-')} was {_shown(saved.get(name))} and is now {_shown(value)}"
            for name, value in self._settings.items()
            if saved.get(name) != value
        ]
        if differences:
            raise failure(
                f"checkpoint {self._path} comes from other settings ({', '.join(differences)})",
                "repeat those settings to resume, or use another --out, or delete the checkpoint",
            )

    def _layout(self) -> str:
        """What may change between restarts: a requeued job can land on other cards."""
        return f"{self._job.world_size} rank(s) with {self._options.strategy} in {self._job.precision}"

    def _log(self, message: str) -> None:
        if self._job.rank == 0:
            log(message)


def _shown(setting: object) -> str:
    return "unset" if setting is None else str(setting)
