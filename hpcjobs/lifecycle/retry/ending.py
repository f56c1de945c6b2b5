"""After a job's script has failed: the diagnosis picks a cure, and the job is requeued with it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hpcjobs.core.units import slurm_memory
from hpcjobs.diagnosis import JobFacts, diagnose
from hpcjobs.diagnosis.cures import blamed_nodes, cure_of, log_ends
from hpcjobs.lifecycle.retry.job import NotRetried, OwnJob, say
from hpcjobs.runs.retries import Start, all_used, in_words, save_starts, starts_of
from hpcjobs.runs.tasks import SIGNALLED, Task, read_status_files
from hpcjobs.slurm.client import SlurmError

_KILLED = 137
_ENDED_BY_SLURM = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT")
_FOR_ITS_MEMORY = re.compile(r"(?:\.batch|Job \d+) exceeded (?:\w+ )?memory limit")


class Failure(NamedTuple):
    task: Task
    starts: list[Start]

    @property
    def start(self) -> Start:
        return self.starts[-1]

    def save(self) -> None:
        save_starts(self.task, self.starts)


def after_failure(job: OwnJob) -> None:
    """The batch shell calls it, and the step that outlives the shell does so once more."""
    noted = [Failure(task, starts) for task in job.tasks if (starts := starts_of(task))]
    failures = [each for each in noted if each.start.restart == job.restart and not each.start.is_settled]
    if not failures:
        return
    for failure in failures:
        failure.start.has_ended = True
    with _or_why_not(failures):
        now = job.in_slurm()
        if now.restarts == job.restart and not job.is_cancelled() and _has_failed_by_itself(job, now.state):
            _retry(job, now.state, failures)
    for failure in failures:
        failure.save()


@contextmanager
def _or_why_not(failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except (NotRetried, SlurmError) as problem:
        is_unanswered = isinstance(problem, SlurmError)
        reason = " ".join(f"Slurm could not be asked: {problem}".split()) if is_unanswered else str(problem)
        for start in (failure.start for failure in failures):
            start.is_retried, start.is_settled, start.outcome = False, not is_unanswered, reason
            start.memory, start.bad_nodes = None, []


def _has_failed_by_itself(job: OwnJob, state: str) -> bool:
    """Not by a cancel or a time limit. Slurm shows those as COMPLETING too, and a kill for memory like a cancel."""
    if state != "COMPLETING":
        return state == "RUNNING"
    task = job.tasks[0]
    text = "\n".join(log_ends([log], size) for log, size in zip(task.logs, starts_of(task)[-1].log_sizes, strict=False))
    is_ended = _ENDED_BY_SLURM.search(text) or read_status_files(task.folder).exit_code == SIGNALLED
    return not is_ended or _FOR_ITS_MEMORY.search(text) is not None


def _retry(job: OwnJob, state: str, failures: list[Failure]) -> None:
    retried = []
    for failure in failures:
        with _or_why_not([failure]):
            if _find_cure(job, failure):
                retried.append(failure)
    if not retried:
        return
    with _or_why_not(retried):
        for failure in retried:
            failure.save()  # A retry that cannot be counted is not made.
            say(failure.task, in_words(failure.starts)[-1])
            for mark in failure.task.folder.glob("preempted.*"):  # `requeue` has noted there that the job is over.
                mark.write_text("")
        starts = [failure.start for failure in retried]
        memory = max((start.memory for start in starts if start.memory), default=None)
        job.requeue(state, memory, job.exclusion() if any(start.bad_nodes for start in starts) else None)


def _find_cure(job: OwnJob, failure: Failure) -> bool:
    """Notes the verdict in its start. Only what this start has logged counts."""
    task, start = failure.task, failure.start
    status = read_status_files(task.folder).exit_code
    if status == 0:
        return False
    causes = diagnose(task.logs, JobFacts("FAILED", "", status or _KILLED, task.logs[0]), start.log_sizes)
    cause, cure = causes[0], cure_of(causes[0])
    start.cause = cause.cause
    if cure is None:  # Not settled: under cgroups, Slurm may yet report that the memory ran out.
        start.outcome = "the cause is not known" if cause.id == "unknown" else "`retry` has no cure for this cause"
        return False
    if refusal := all_used(failure.starts):
        raise NotRetried(refusal)
    start.outcome = ""
    if cure == "memory":
        start.memory = job.raised_memory()
        start.outcome = f"with {slurm_memory(start.memory)} of memory"
    elif cure == "node" and (nodes := blamed_nodes(task.logs, start.log_sizes[0], cause, job.nodes, task.job.ranks)):
        if job.exclusion(nodes) is None:
            raise NotRetried(f"the job cannot run without {', '.join(nodes)}")
        start.bad_nodes = nodes
    start.is_retried = start.is_settled = True
    return True
