"""The jobs of a run, one by one: their ids, folders and logs, and the status files that they leave."""

import bisect
import os
import re
from pathlib import Path
from typing import NamedTuple, Protocol

from hpcjobs.core.files import tail_of
from hpcjobs.runs.folder import CANCELLED, EXIT_STATUS, REQUEUES, STARTED, USAGE, JobRecord, Queued, Run, Submission
from hpcjobs.slurm.options import Directives
from hpcjobs.slurm.packs import PackShape
from hpcjobs.slurm.values import fill

SIGNALLED = 143

_LOG_TAIL_BYTES = 256 * 1024
_KILLED_BY_KERNEL = r"Detected \d+ oom[-_]kill event"
_KILLED_BY_SLURM = r"exceeded (real |virtual )?memory limit"
_STATE_DUE_TO = {
    "TIME LIMIT": "TIMEOUT",
    "NODE FAILURE": "NODE_FAIL",
    "PREEMPTION": "PREEMPTED",
    "JOB REQUEUE": "REQUEUED",
}


class StatusFiles(NamedTuple):
    job_id: str | None
    own_id: str | None  # For a task of an array, where `job_id` is the array's.
    restarts: int
    exit_code: int | None
    was_cancelled: bool


def read_status_files(folder: Path) -> StatusFiles:
    started = re.match(r"(\S+) (\d+) ?(\d+)?", _small_file(folder / STARTED))
    status = _small_file(folder / EXIT_STATUS).strip()
    return StatusFiles(
        job_id=started[1] if started else None,
        own_id=started[3] if started else None,
        restarts=int(started[2]) if started else 0,
        exit_code=int(status) if status.isdecimal() else None,
        was_cancelled=os.path.exists(folder / CANCELLED),
    )


def clear_status_files(folder: Path) -> dict[Path, bytes]:
    """Remove them, and return what they held."""
    paths = (folder / name for name in (STARTED, EXIT_STATUS, CANCELLED, REQUEUES, USAGE))
    contents = {path: path.read_bytes() for path in paths if path.is_file()}
    for path in contents:
        path.unlink(missing_ok=True)
    return contents


def _small_file(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(100)
    except OSError:
        return ""


def _last_start_in(log: Path, offset: int) -> str:
    return tail_of(log, offset, _LOG_TAIL_BYTES).rpartition("\nhpcjobs: start ")[2]


def ran_out_of_memory(log: Path, offset: int) -> bool:
    return re.search(f"{_KILLED_BY_KERNEL}|{_KILLED_BY_SLURM}", _last_start_in(log, offset)) is not None


def ending_in_log(log: Path, offset: int) -> str | None:
    """The state that slurmstepd's last words stand for."""
    tail = _last_start_in(log, offset)
    if re.search(_KILLED_BY_KERNEL, tail):
        return "OUT_OF_MEMORY"
    if re.search(_KILLED_BY_SLURM, tail):
        return "FAILED"
    reasons = re.findall(
        r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+(?: DUE (?:TO|to) ([A-Z][A-Za-z ]+?))?(?:,.*)? \*\*\*", tail
    )
    return _STATE_DUE_TO.get(reasons[-1], "CANCELLED") if reasons else None


class LogNaming(Protocol):
    def log_fields(self, task: "Task") -> dict[str, str]:
        """The values of `%j` and its kin in a log's name."""


def pack_of(job: JobRecord) -> PackShape | None:
    return PackShape.read(job.pack) if job.pack else None


class Task(NamedTuple):
    """A job, one task of an array, or one point of a pack, in its latest submission."""

    run: Run
    submission: Submission
    queued: Queued
    array_index: int | None  # For a packed point, the index that it would have without a pack.
    naming: LogNaming

    @property
    def id(self) -> str | None:
        return f"{self.job_id}:{self.point}" if self.job.pack and self.queued.id else self.job_id

    @property
    def job_id(self) -> str | None:
        """Slurm's, which the points of a pack share."""
        index = self.slurm_index
        return self.queued.id if index is None or self.queued.id is None else f"{self.queued.id}_{index}"

    @property
    def slurm_index(self) -> int | None:
        if not (pack := self.job.pack):
            return self.array_index
        return bisect.bisect_left(self.queued.tasks or [], self.array_index or 0) // int(pack["points"])

    def pack_mates(self) -> "list[Task]":
        """All that its Slurm job runs, itself included."""
        if not (shape := pack_of(self.job)):
            return [self]
        first = (self.slurm_index or 0) * shape.points
        return [self._replace(array_index=index) for index in self.queued.indices[first : first + shape.points]]

    @property
    def pack_file(self) -> Path:
        """Each submission has its own, so a pack that is still going never takes a point back from a later one."""
        return self.folder / f"pack.{self.submission.number}"

    @property
    def pack_cancel_mark(self) -> Path:
        return self.folder / f"{CANCELLED}.{self.submission.number}"

    @property
    def directives(self) -> Directives:
        """What it asks for by itself."""
        return shape.point if (shape := pack_of(self.job)) else self.job.directives

    @property
    def job(self) -> JobRecord:
        return self.run.record.jobs[self.queued.job]

    @property
    def point(self) -> int | None:
        return self.job.points[self.array_index] if self.job.points and self.array_index is not None else None

    @property
    def folder(self) -> Path:
        return self.run.job_folder(self.queued.job, self.array_index)

    @property
    def logs(self) -> list[Path]:
        return [self.folder / "job.log"] if self.job.pack else self.job_logs

    @property
    def job_logs(self) -> list[Path]:
        """Those that Slurm writes."""
        job = self.job
        fields = {
            **job.log_fields,
            "a": "4294967294" if self.array_index is None else str(self.slurm_index),
            "t": "0",
            "n": "0",
        }
        fields |= self.naming.log_fields(self)
        paths = [self.run.path / fill(pattern, fields) for pattern in (job.log, job.error_log) if pattern]
        return list(dict.fromkeys(map(_with_unknown_fields_found, paths)))

    def rank_logs(self, rank: int) -> list[Path]:
        if self.job.ranks == 1:
            return self.logs if rank == 0 else []
        return [self.folder / "ranks" / f"{rank}.{suffix}" for suffix in ("log", "err")]


def _with_unknown_fields_found(path: Path) -> Path:
    """A name may hold what only Slurm knows, such as the node."""
    if "%" not in path.name or path.exists():
        return path
    pattern = fill(path.name.replace("[", "[[]"), dict.fromkeys("Nsbr", "*"))
    return max(path.parent.glob(pattern), key=lambda found: found.stat().st_mtime, default=path)
