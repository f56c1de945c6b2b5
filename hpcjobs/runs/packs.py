"""The points of a pack share a Slurm job. Each has its state in a file of its own, to which the pack adds lines."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hpcjobs.runs.attempts import log_start
from hpcjobs.runs.folder import Queued, Run, Submission
from hpcjobs.runs.status import UNKNOWN, Endings, JobStatus
from hpcjobs.runs.tasks import Task, pack_of, ran_out_of_memory
from hpcjobs.slurm.accounting import Usage
from hpcjobs.slurm.client import ENDED
from hpcjobs.slurm.options import Directives
from hpcjobs.slurm.values import format_array

WAITS_IN_PACK = "WaitingInPack"  # Reasons, spelt like Slurm's own.
NEVER_STARTED = "PackEndedFirst"


def in_arrays(run: Run, queue: list[Queued]) -> Iterator[Queued]:
    """The queue with packed points in the order of their packs, and a last pack of few points as an array alone."""
    for queued in queue:
        if shape := pack_of(run.record.jobs[queued.job]):
            rows = sorted(queued.tasks or ())
            first = shape.arrays(len(rows))[0]
            yield from (replace(queued, tasks=part, log_offsets={}) for part in (rows[:first], rows[first:]) if part)
        else:
            yield queued


def slurm_jobs(run: Run, queued: Queued) -> int:
    shape = pack_of(run.record.jobs[queued.job])
    return shape.jobs(len(queued.indices)) if shape else len(queued.indices)


def pack_options(run: Run, queued: Queued) -> Directives:
    """Where these points need other packs than the script's header asks for."""
    job = run.record.jobs[queued.job]
    own = shape.directives(len(queued.indices)) if (shape := pack_of(job)) else {}
    return {name: value for name, value in own.items() if name == "array" or value != job.directives.get(name)}


def pack_arguments(run: Run, submission: Submission, queued: Queued) -> list[str]:
    """For the script, after `--run-dir`."""
    job = run.record.jobs[queued.job]
    if not ((shape := pack_of(job)) and job.points):
        return []
    points = [job.points[row] for row in queued.tasks or ()]
    values = {"submission": submission.number, "slots": shape.slots(len(points)), "points": format_array(points)}
    return [f"--{name}={value}" for name, value in values.items()]


class Progress(NamedTuple):
    state: str  # Empty before the first start.
    number: int  # The exit status; while it runs, the pack's restart count.
    restarts: int


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def progress_of(task: Task) -> Progress:
    lines = re.findall(r"(?m)^([A-Z_]+) (\d{1,9})\n", _text_of(task.pack_file))
    state, number = lines[-1] if lines else ("", 0)
    return Progress(state, int(number), max(sum(each == "RUNNING" for each, _ in lines) - 1, 0))


def point_status(pack: JobStatus, kept: Endings) -> JobStatus:
    """`pack` has the point as its task, and the state of the Slurm job."""
    task = pack.task
    own = progress_of(task)
    if pack.is_over and own.state not in ENDED:
        with contextlib.suppress(OSError):
            os.listdir(task.folder)  # It makes NFS look again.
        own = progress_of(task)
    if own.state in ENDED:
        return JobStatus(task, _with_memory_named(task, own, kept), own.number, own.restarts)
    has_begun = own.state == "RUNNING"
    is_at_work = has_begun and pack.is_alive and pack.state != "PENDING" and own.number == pack.restarts
    status = pack._replace(restarts=own.restarts)
    if is_at_work or pack.doubt or pack.state == "COMPLETED":
        return status
    waiting = status._replace(exit_code=None, node_list="")
    if task.pack_cancel_mark.exists():  # A pack passes over it.
        return waiting._replace(state="CANCELLED", reason="")
    if pack.is_alive:
        is_started = pack.state in ("RUNNING", "COMPLETING")
        return waiting._replace(state="PENDING", reason=WAITS_IN_PACK) if is_started else waiting
    if own.state or (pack.state in ("CANCELLED", UNKNOWN) and not task.job_logs[0].exists()):
        return status
    return waiting._replace(state="CANCELLED", reason=NEVER_STARTED)


def _with_memory_named(task: Task, own: Progress, kept: Endings) -> str:
    """Slurm tells of a step's lack of memory only in the log, which is read once."""
    state, *figures = kept.get(task.id or "", [UNKNOWN])
    if own.state != "FAILED":
        return own.state
    if state in ("FAILED", "OUT_OF_MEMORY") and figures == [own.number, own.restarts]:
        return str(state)
    return "OUT_OF_MEMORY" if ran_out_of_memory(task.logs[0], log_start(task, task.logs[0])) else "FAILED"


def point_usage(job: JobStatus) -> Usage | None:
    """Accounting knows only the pack, which measures each point. It misses the CPU time of one that it has to end."""
    text = _text_of(job.task.folder / "hpcjobs-usage").replace(",", ".")
    slot = re.match(r"slot (\d{1,9}) (\S+)=(\d{1,9})\n", text)
    if not (slot and progress_of(job.task).state):  # Before it starts, the figures are an earlier submission's.
        return None
    cpus = int(slot[1])
    asked = int(slot[3]) * {"--mem": 1, "--mem-per-cpu": cpus}.get(slot[2], 0) * 1024**2
    used = max(map(int, re.findall(r"(?m)^memory (\d{1,15})\n", text)), default=0) * 1024
    usage = Usage(job.seconds, memory_asked=asked or None, memory_used=used or None)
    times = re.search(r"(?m)^time (\d+\.\d+) (\d+\.\d+) (\d+\.\d+)\n", text)
    if not times or job.state not in ("COMPLETED", "FAILED"):
        return usage
    seconds, user, system = map(float, times.groups())
    return usage._replace(seconds=seconds, cpus=cpus, cpu_seconds=user + system)


def was_left_out(job: JobStatus) -> bool:
    """Whether its pack ended before it had started this point."""
    return job.reason == NEVER_STARTED


def packs_to_cancel(jobs: list[JobStatus]) -> set[str]:
    """The ids of those with no other work than these points. Any other pack ends a point when it sees its mark."""
    named = {job.task.id for job in jobs}

    def is_wanted(task: Task) -> bool:
        return not (task.id in named or task.pack_cancel_mark.exists() or progress_of(task).state in ENDED)

    packs = {job.task.job_id or "": job.task for job in jobs if job.task.job.pack}
    return {job_id for job_id, task in packs.items() if not any(map(is_wanted, task.pack_mates()))}
