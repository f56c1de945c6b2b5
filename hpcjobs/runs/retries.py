"""What a job with `retry` notes about each of its starts, in its own folder. Only the job writes that file."""

import os
from dataclasses import asdict, dataclass, field

from hpcjobs.core.findings import Refusal
from hpcjobs.runs.folder import damaged_record, read_record, write_record
from hpcjobs.runs.silence import hung_for
from hpcjobs.runs.status import JobStatus
from hpcjobs.runs.tasks import SIGNALLED, Task, read_status_files

RETRIES = "hpcjobs-retries.json"
NOT_TO_RUN = 75  # The status with which hpcjobs tells a job that has just started to end.


@dataclass
class Start:
    submission: int
    restart: int  # Slurm's count.
    most: int  # Of retries.
    nodes: list[str]
    log_sizes: list[int]  # Beforehand.
    has_ended: bool = False  # The job has seen this start end. One whose first node dies has not.
    is_settled: bool = False  # Nothing that the log may yet show changes the verdict.
    cause: str = ""  # Of its failure, in a sentence.
    is_retried: bool = False
    outcome: str = ""  # What the next attempt does differently, or why there is none.
    memory: int | None = None  # The MiB a node to which it was raised.
    bad_nodes: list[str] = field(default_factory=list)
    has_moved: bool = False  # It began on a node that had failed, and requeued itself at once.


def all_starts(task: Task) -> list[Start]:
    """Refuses a file that it cannot read: a job that took it for empty would count its retries from zero."""
    path = task.folder / RETRIES
    try:
        return [Start(**entry) for entry in read_record(path)["starts"]] if os.path.exists(path) else []
    except (KeyError, TypeError):
        raise damaged_record(path, "it has no list of starts") from None


def starts_of(task: Task) -> list[Start]:
    """Those of its latest submission: `resume` begins the count anew."""
    return [start for start in all_starts(task) if start.submission == task.submission.number]


def _readable_starts(task: Task) -> list[Start]:
    """`retries_of` names a damaged file, so the rest of a report can do without it."""
    try:
        return starts_of(task)
    except Refusal:
        return []


def save_starts(task: Task, starts: list[Start]) -> None:
    earlier = [start for start in all_starts(task) if start.submission != task.submission.number]
    write_record(task.folder / RETRIES, {"starts": [asdict(start) for start in (*earlier, *starts)]})


def memory_now(task: Task) -> int | None:
    """The MiB a node that its retries have given it; None if it has what its script asks for."""
    return max((start.memory for start in _readable_starts(task) if start.memory), default=None)


def bad_nodes(task: Task) -> list[str]:
    """Those that its retries have found at fault."""
    return list(dict.fromkeys(node for start in _readable_starts(task) for node in start.bad_nodes))


def all_used(starts: list[Start]) -> str | None:
    """The words for it, if no retry is left."""
    most = starts[-1].most
    if sum(start.is_retried for start in starts) < most:
        return None
    return "its one retry is used" if most == 1 else f"all {most} retries are used"


def in_words(starts: list[Start]) -> list[str]:
    """A line for each retry."""
    lines = []
    for number, start in enumerate((start for start in starts if start.is_retried), 1):
        change = start.outcome or (f"without {', '.join(start.bad_nodes)}" if start.bad_nodes else "as it was")
        lines.append(f"retry {number} of {start.most}, {change}: {start.cause}")
    return lines


def retries_of(job: JobStatus) -> tuple[int, tuple[str, ...]]:
    """How often it was retried, and the lines that say why, and why not once more."""
    is_in_slurm = (job.task.queued.id or "").isdecimal()
    if not (job.task.job.retries and is_in_slurm) or (job.state == "COMPLETED" and not job.restarts):
        return 0, ()
    try:
        starts = starts_of(job.task)
    except Refusal as refused:
        (finding,) = refused.findings
        fix = "remove the file to count anew" if finding.rule == "damaged-run" else finding.fix
        return 0, (f"its retries are not known: {job.task.folder / RETRIES}: {finding.message}; {fix}",)
    lines = in_words(starts)
    return len(lines), (*lines, *filter(None, [_latest(job, starts[-1] if starts else None)]))


def _latest(job: JobStatus, start: Start | None) -> str | None:
    """What has become of a start that no retry has followed."""
    if job.doubt or job.state == "COMPLETED" or (start and (start.is_retried or start.has_moved) and job.is_alive):
        return None
    if start and start.outcome and not start.is_retried and (job.is_over or start.is_settled):
        return f"not retried: {start.outcome}"
    if job.is_over:
        if job.state == "TIMEOUT":
            return f"not retried: {'a hang needs `stall`' if hung_for(job) else 'a time limit is for `requeue`'}"
        reason = "a signal ended it" if job.exit_code == SIGNALLED else "the job could not decide on it; see its log"
        return None if job.state == "CANCELLED" else f"not retried: {reason}"
    if job.state == "PENDING":
        has_run = start and not job.task.job.pack  # A point also waits for its turn.
        return "it was requeued; after a node's failure, that counts as a retry" if has_run else None
    has_failed = read_status_files(job.task.folder).exit_code not in (None, 0, SIGNALLED)
    return "it has failed, and a retry is being decided" if start and has_failed else None
