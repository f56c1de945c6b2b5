"""After a failure: the diagnosis picks a cure, and the job is requeued with it."""

import re
from pathlib import Path

from hpcjobs.core.units import slurm_memory
from hpcjobs.diagnosis import JobFacts
from hpcjobs.diagnosis.cures import blamed_nodes, cure_of, is_in_doubt
from hpcjobs.diagnosis.rank import root_cause
from hpcjobs.lifecycle.retry.dependants import keep_waiting
from hpcjobs.lifecycle.retry.job import NotRetried, OwnJob, in_one_line
from hpcjobs.lifecycle.retry.member import Member
from hpcjobs.runs.retries import all_used, in_words
from hpcjobs.runs.tasks import SIGNALLED
from hpcjobs.slurm.client import SlurmError

_KILLED = 137
_ENDED_BY_SLURM = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT")
_FOR_ITS_MEMORY = re.compile(r"(?:\.batch|Job \d+) exceeded (?:\w+ )?memory limit")


def is_curable(job: OwnJob, status: int) -> bool:
    """For a point that has failed in a pack. The pack is requeued when its other points have ended."""
    members = _of_this_start(job)
    for member in members:
        _judge(job, member, status, member.task.logs)
    return any(member.start.is_retried for member in members)


def after_failure(job: OwnJob) -> None:
    """The batch shell calls it, and the step that outlives the shell does so once more."""
    members = [member for member in _of_this_start(job) if member.start.is_retried or not member.start.is_settled]
    if not members:
        return
    for member in members:
        member.start.has_ended = True
    try:
        if not job.is_cancelled() and (now := job.in_slurm()).restarts == job.restart:
            _retry(job, now.state, [member for member in members if not member.is_cancelled])
    except SlurmError as problem:
        for member in (member for member in members if not member.start.is_retried):
            member.start.outcome = f"Slurm could not be asked: {in_one_line(problem)}"
    for member in members:
        member.save()


def _of_this_start(job: OwnJob) -> list[Member]:
    return [member for member in job.members if member.starts and member.start.restart == job.restart]


def _retry(job: OwnJob, state: str, members: list[Member]) -> None:
    is_own_end = _has_failed_by_itself(state, members[0])
    for member in members:
        if is_own_end and member.was_running and not member.start.is_settled and member.status != 0:
            _judge(job, member, member.status or _KILLED, member.logs)
    retried = [member for member in members if member.start.is_retried]
    if not retried:
        return
    try:
        if not is_own_end:
            raise NotRetried("the job was ended first")
        for member in retried:
            for mark in member.task.folder.glob("preempted.*"):  # `requeue` has noted there that the job is over.
                mark.write_text("")
        is_for_memory = any(member.start.memory for member in retried)
        job.requeue(state, job.wanted_memory if is_for_memory else None, job.exclusion() if job.bad_nodes else None)
        if state == "COMPLETING" and "_" in job.id:
            keep_waiting(retried[0].task)
    except NotRetried as refusal:
        for member in retried:
            member.give_up(str(refusal))
            member.end_in_pack()


def _has_failed_by_itself(state: str, member: Member) -> bool:
    """Not by a cancel or a time limit. Slurm shows those as COMPLETING too, and a kill for memory like a cancel."""
    if state != "COMPLETING":
        return state == "RUNNING"
    text = member.logged()
    is_ended = _ENDED_BY_SLURM.search(text) or member.status == SIGNALLED
    return not is_ended or _FOR_ITS_MEMORY.search(text) is not None


def _judge(job: OwnJob, member: Member, status: int, logs: list[Path]) -> None:
    """Only what this start has logged counts."""
    start = member.start
    root = root_cause(logs, JobFacts("FAILED", "", status, logs[0]), start.log_sizes)
    cause = root.as_cause()
    is_known = cause.id != "unknown" and not is_in_doubt(root, member.task.job.ranks or 1)
    start.cause, start.outcome, cure = cause.cause, "", cure_of(cause) if is_known else None
    try:
        if cure is None:  # This is not settled: under cgroups, Slurm may yet report that the memory ran out.
            start.outcome = "`retry` has no cure for this cause" if is_known else "the cause is not known"
        elif refusal := all_used(member.starts):
            raise NotRetried(refusal)
        elif cure == "memory":
            start.memory = job.raised_memory()
            start.outcome = f"with {slurm_memory(start.memory)} of memory"
        elif cure == "node":
            start.bad_nodes = blamed_nodes(logs, start.log_sizes, cause, job.nodes, member.task.job.ranks)
            if start.bad_nodes and not job.exclusion():
                raise NotRetried(f"the job cannot run without {', '.join(start.bad_nodes)}")
        start.is_retried = start.is_settled = cure is not None
    except NotRetried as refusal:
        member.give_up(str(refusal))
    member.save()  # First, since a retry that cannot be counted is not made.
    if start.is_retried:
        member.say(in_words(member.starts)[-1])
