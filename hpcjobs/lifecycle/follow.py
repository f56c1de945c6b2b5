"""Following a run to its end: its files are looked at often, and Slurm is asked seldom."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from hpcjobs.backends import backend_named
from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.lifecycle.state import Poll, poll
from hpcjobs.runs.attempts import log_start
from hpcjobs.runs.folder import EXIT_STATUS, RECORD, Run
from hpcjobs.runs.status import UNKNOWN, RunStatus
from hpcjobs.runs.tasks import Task

_GLANCE_SECONDS = 0.2
_FIRST_QUERY_SECONDS, _LONGEST_QUERY_SECONDS = 0.5, 30.0
_LOOKS_AT_A_VANISHED_JOB = 4  # NFS may show its exit status late.
_NEXT_TO_START = 4
_CHUNK_BYTES = 1024 * 1024


class Tail:
    """The part of some files that has not been read yet."""

    def __init__(self) -> None:
        self.positions: dict[Path, int] = {}

    def read(self, path: Path, start: int = 0) -> Iterator[bytes]:
        position = self.positions.setdefault(path, start)
        try:
            with path.open("rb") as file:
                file.seek(position if position <= file.seek(0, 2) else 0)
                while chunk := file.read(_CHUNK_BYTES):
                    self.positions[path] = file.tell()
                    yield chunk
        except OSError:
            return


def start_of_last_lines(path: Path, count: int, end: int | None = None) -> int:
    """Read from the end, since a log may have gigabytes."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            end = size if end is None else min(end, size)
            if not count:
                return end
            end -= 1  # The last line may have a line break or not.
            while end > 0:
                start = file.seek(max(end - _CHUNK_BYTES, 0))
                before, *lines = file.read(end - start).rsplit(b"\n", count)
                if len(lines) == count:
                    return start + len(before) + 1
                end, count = start, count - len(lines)
    except OSError:
        pass
    return 0


class LogFollower:
    """Reads every log once for each new status. In between, only those of the running jobs and of the next to start."""

    def __init__(
        self, on_log: Callable[[Path, bytes], None], rank: int | None, is_latest_only: bool, lines: int | None = None
    ) -> None:
        self.on_log, self.rank, self.is_latest_only, self.lines = on_log, rank, is_latest_only, lines
        self.tail = Tail()
        self.status: RunStatus | None = None
        self.first_attempt = 0  # Of those whose logs are read.
        self.running: list[Task] = []
        self.waiting: deque[Task] = deque()

    def __call__(self, status: RunStatus) -> None:
        if status is not self.status or status.is_over:
            self._look_at_all(status)
            return
        for task in self.running:
            self._read(task)
        first = [self.waiting.popleft() for _ in range(min(_NEXT_TO_START, len(self.waiting)))]
        started = [task for task in first if self._read(task)]
        self.running += started
        self.waiting.extendleft(task for task in reversed(first) if task not in started)

    def _look_at_all(self, status: RunStatus) -> None:
        if self.is_latest_only and not self.status and status.last_submission:
            self.first_attempt = status.last_submission.number
        self.status, self.running, self.waiting = status, [], deque()
        for job in (job for job in status.jobs if job.task.submission.number >= self.first_attempt):
            has_output = self._read(job.task)
            if not job.is_over:
                is_waiting = job.state in ("PENDING", UNKNOWN) and not has_output
                (self.waiting if is_waiting else self.running).append(job.task)

    def files(self, task: Task) -> list[Path]:
        return task.logs if self.rank is None else task.rank_logs(self.rank)

    def _read(self, task: Task) -> bool:
        """True if there was something new."""
        has_output = False
        for path in self.files(task):
            start = log_start(task, path) if self.is_latest_only else 0
            if self.lines is not None and path not in self.tail.positions:
                start = max(start, start_of_last_lines(path, self.lines))
            for chunk in self.tail.read(path, start):
                self.on_log(path, chunk)
                has_output = True
        return has_output


def query_pauses() -> Iterator[float]:
    pause = _FIRST_QUERY_SECONDS
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_QUERY_SECONDS)


def follow(run: Run, on_poll: Callable[[Poll], None], on_glance: Callable[[RunStatus], None]) -> RunStatus:
    pauses, looks, status = query_pauses(), 0, None
    while True:
        found = poll([run])
        if not os.path.exists(run.path / RECORD) or (found.runs and not found.runs[0].jobs and status and status.jobs):
            raise _removed(run, status)
        if not found.runs:
            raise Refusal(*found.problems)
        on_poll(found)
        status = found.runs[0]
        looks = looks + 1 if status.is_over else 0
        has_vanished = any(job.state == UNKNOWN for job in status.jobs)
        if looks >= (_LOOKS_AT_A_VANISHED_JOB if has_vanished else 1):
            time.sleep(_GLANCE_SECONDS)
            on_glance(status)
            return status
        if status.is_over:
            pauses = query_pauses()
        if _watch_files(status, next(pauses), on_glance):
            pauses = query_pauses()


def _removed(run: Run, last: RunStatus | None) -> Refusal:
    going = [
        job.task
        for job in (last.jobs if last else ())
        if not job.is_over and not backend_named(job.task.submission.backend).runs_here
    ]
    ids = " ".join(dict.fromkeys(task.queued.id for task in going if task.queued.id))
    message = "the run's folder has been removed, so its jobs cannot be followed"
    fix = f"job {ids} may still be going; see `squeue --me`, and end it with `scancel {ids}`"
    return refusal("run-removed", Place(str(run.path)), message, fix if ids else "submit the recipe again")


def _watch_files(status: RunStatus, seconds: float, on_glance: Callable[[RunStatus], None]) -> bool:
    """Wait this long, or until the last job writes its exit status; true in that case."""
    awaited = [job.task.folder / EXIT_STATUS for job in status.jobs if not job.is_over]
    awaited = [path for path in awaited if not path.exists()]
    had_some, deadline = bool(awaited), time.monotonic() + seconds
    while time.monotonic() < deadline:
        on_glance(status)
        while awaited and awaited[-1].exists():
            awaited.pop()
        if (had_some and not awaited) or not os.path.exists(status.run.path):
            return True
        time.sleep(_GLANCE_SECONDS)
    return False
