"""One call of a trainer's `fit` or `train`: the checkpoints that it has saved, and whether it must stop."""

from __future__ import annotations

import itertools
import json
import os
import signal
import sys
import threading
import zlib
from pathlib import Path

import torch
import torch.distributed as dist

from ..atomic import replacing
from ..errors import JobError, failure, first_line
from ..group import Group
from ..placement import Ranks

STOPPED = 124  # As the job itself ends when its requeues are used up.

_FORMAT = 1
_MOST_REMEMBERED = 10  # The trainer may have removed the latest, if it keeps only the best.
_calls = itertools.count()


class Training:
    def __init__(self, is_distributed: bool) -> None:
        self.stopped_at: int | None = None  # The step of the checkpoint that was saved in order to stop.
        self._is_distributed = is_distributed
        self._is_signalled = False
        self._record = Path(os.environ["HPCJOBS_RUN_DIR"], "resume", f"{_name_of_this_call(is_distributed)}.json")
        self._checkpoints = _read(self._record)
        for number in (signal.SIGUSR1, signal.SIGUSR2):  # Lightning would answer by requeueing the job itself.
            handler = signal.getsignal(number)
            if handler == signal.SIG_DFL or isinstance(getattr(handler, "__self__", None), Training):
                self.stop_on(number)

    @property
    def checkpoint(self) -> str | None:
        """The latest whole one that this job has saved. Those of other runs in the same folder do not count."""
        return next(filter(os.path.exists, reversed(self._checkpoints)), None)

    def own_checkpoint(self, suffix: str) -> str:
        """A path in the job's folder, for a framework that has no place of its own."""
        return str(self._record.with_suffix(suffix))

    def stop_on(self, number: int) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(number, self._on_signal)

    def must_stop(self, device: torch.device) -> bool:
        """All ranks call it after the same step, and get the same answer."""
        group = self._group(device)
        is_asked = self._is_signalled or (group.rank == 0 and os.path.exists(os.getenv("HPCJOBS_STOP_FILE", "")))
        return group.sum([is_asked])[0] > 0

    def remember(self, checkpoint: str, is_first_rank: bool) -> None:
        """Call it once every rank has written its part."""
        path = os.path.abspath(checkpoint)
        self._checkpoints = [*(each for each in self._checkpoints if each != path), path][-_MOST_REMEMBERED:]
        if not is_first_rank:
            return
        try:
            with replacing(self._record) as file:
                file.write(json.dumps({"format": _FORMAT, "checkpoints": self._checkpoints}).encode())
        except JobError as error:  # A full run folder must not end the training.
            print(f"hpcjobs: warning: a requeue would not resume from {path}: {error}", file=sys.stderr)

    def wait_for_all(self, device: torch.device) -> None:
        self._group(device).wait_for_all()

    def exit(self, device: torch.device) -> None:
        """Not a return: what follows the training would take it for finished."""
        if self._group(device).rank == 0:
            print(f"\nhpcjobs: stopped at step {self.stopped_at}; the checkpoint is {self.checkpoint}", flush=True)
        self.wait_for_all(device)  # The first rank to exit ends the others.
        raise SystemExit(STOPPED)

    def _group(self, device: torch.device) -> Group:
        is_joined = self._is_distributed and dist.is_initialized()
        return Group(Ranks(dist.get_rank(), 0, dist.get_world_size()) if is_joined else Ranks(0, 0, 1), device)

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True


def _name_of_this_call(is_distributed: bool) -> str:
    """The same in every start of the job, and another for each training in it."""
    parts = [f"training{next(_calls)}"]
    if os.environ.get("HPCJOBS_SEVERAL_PROGRAMS"):
        words = [word for word in sys.argv if not word.startswith("--local_rank=")]
        parts.append(f"{zlib.crc32(os.fsencode(' '.join(words))):08x}")
    if not is_distributed and os.environ.get("RANK", "0") != "0":
        parts.append(f"rank{os.environ['RANK']}")
    return "-".join(parts)


def _read(record: Path) -> list[str]:
    try:
        content = json.loads(record.read_bytes())
        if content["format"] != _FORMAT:
            raise ValueError(f"its format is {content['format']}, and this hpcjobs reads {_FORMAT}")
        return list(map(os.fspath, content["checkpoints"]))
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"cannot read {record}, which names the checkpoint to resume from: {first_line(error)}"
        raise failure(cause, "remove it to start from the beginning") from None
