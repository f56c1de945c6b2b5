"""Slurm's answers about many runs, fetched once and matched to the right job.

An id alone names no job: ids come round again, and each cluster numbers its own. A job is a run's only if Slurm also
shows a path in that run's folder for it.
"""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeVar

from hpcjobs.runs.status import Doubt
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm.accounting import Origin
from hpcjobs.slurm.client import (
    ENDED,
    SlurmError,
    SlurmJob,
    controller_here,
    jobs_with_id,
    queued_jobs,
    shows_jobs_of_others,
)
from hpcjobs.slurm.environment import cluster_name

T = TypeVar("T")

_CLOCK_SLACK_SECONDS = 600
_ANY_RUN = r"/\d{8}-\d{6}-\d{3}-"


class _Queue(NamedTuple):
    by_id: dict[str, list[SlurmJob]]
    doubt: Doubt | None  # Why a job that is missing here may exist all the same.
    is_answered: bool = True


class SlurmView:
    def __init__(self) -> None:
        self._here = cluster_name()
        self._queue = functools.cache(_queue)
        self._with_id = functools.cache(_with_id)
        self._controller = functools.cache(controller_here)
        self._hidden = functools.cache(_hidden)

    def route(self, task: Task) -> str | None:
        """The value of `--clusters` that reaches the job."""
        named = task.job.directives.get("clusters")
        cluster = task.queued.cluster or (named if isinstance(named, str) else task.submission.slurm_cluster)
        return None if cluster == self._here else cluster

    def queued(self, task: Task) -> SlurmJob | None:
        listed = self._queue(self.route(task), task.submission.user).by_id.get(task.job_id or "", ())
        return next((job for job in listed if _is_own(job, task)), None)

    def queued_under_any_id(self, tasks: list[Task]) -> list[SlurmJob]:
        """For the tasks of one array, or for one job."""
        indices = {"" if task.array_index is None else str(task.slurm_index) for task in tasks}
        queue = self._queue(self.route(tasks[0]), tasks[0].submission.user)
        jobs = (job for listed in queue.by_id.values() for job in listed)
        return [job for job in jobs if job.id.partition("_")[2] in indices and _is_own(job, tasks[0])]

    def doubt(self, task: Task) -> Doubt | None:
        """None if it is proved that the controller does not have this job, which `queued` did not find."""
        submission, route = task.submission, self.route(task)
        queue = self._queue(route, submission.user)
        if queue.doubt and (task.queued.id is None or not queue.is_answered):
            return queue.doubt
        is_namesake = route is None and submission.slurm_cluster == self._here and submission.controller
        if is_namesake and submission.controller != self._controller():
            reason = f"it went to another Slurm controller, {submission.controller}"
            return Doubt(reason, f"run this command on {submission.host}, where it was submitted")
        if submission.user != os.getuid() and (hidden := self._hidden(route)):
            return hidden
        if task.queued.id is None:
            return None
        answer = self._with_id(route, task.queued.id)
        if any(job.state not in ENDED and _may_be_own(job, task) for job in answer.by_id.get(task.job_id or "", ())):
            reason = f"Slurm has a job {task.job_id} that may be this one"
            return Doubt(reason, f"look at `scontrol show job {task.job_id}`")
        return answer.doubt

    def accounted(
        self, tasks: list[Task], ask: Callable[[Collection[str], str | None, int], Iterable[tuple[str, Origin, T]]]
    ) -> list[T | None]:
        """The latest record of each task, with one call for each cluster and user."""
        wanted: dict[tuple[str | None, int], set[str]] = {}
        for task in tasks:
            if task.queued.id:
                wanted.setdefault((self.route(task), task.submission.user), set()).add(task.queued.id)
        records: dict[tuple[str | None, str | None], list[tuple[Origin, T]]] = {}
        for (route, user), ids in wanted.items():
            for job_id, origin, record in sorted(ask(ids, route, user), key=lambda each: each[1].submitted):
                records.setdefault((route, job_id), []).insert(0, (origin, record))
        candidates = ((task, records.get((self.route(task), task.job_id), ())) for task in tasks)
        return [next((each for origin, each in found if _is_from(origin, task)), None) for task, found in candidates]


def _unreachable(problem: SlurmError, route: str | None) -> Doubt:
    fix = f"try again later, on a login node of {route or 'the cluster'}"
    return Doubt(" ".join(f"Slurm's controller cannot be asked: {problem}".split()), fix, rule="slurm-unreachable")


def _indexed(jobs: list[SlurmJob], unreadable: str | None) -> _Queue:
    by_id: dict[str, list[SlurmJob]] = {}
    for job in jobs:
        by_id.setdefault(job.id, []).append(job)
    if unreadable is None:
        return _Queue(by_id, None)
    reason = f"squeue's answer cannot be read: {unreadable[:80]!r}" if unreadable else "squeue's answer is empty"
    return _Queue(by_id, Doubt(reason, "try again; if it stays so, see whether `which squeue` finds a wrapper"))


def _queue(route: str | None, user: int) -> _Queue:
    try:
        return _indexed(*queued_jobs(route, user))
    except SlurmError as problem:
        return _Queue({}, _unreachable(problem, route), is_answered=False)


def _with_id(route: str | None, job_id: str) -> _Queue:
    """To be missing from a list proves nothing. The controller must deny the id, or show that another job has it."""
    try:
        listing = jobs_with_id(route, job_id)
    except SlurmError as problem:
        return _Queue({}, _unreachable(problem, route))
    if listing is None:
        return _Queue({}, None)
    return _indexed(listing.jobs, listing.unreadable if listing.jobs else listing.unreadable or "")


def _hidden(route: str | None) -> Doubt | None:
    try:
        is_shown = shows_jobs_of_others(route)
    except SlurmError as problem:
        return _unreachable(problem, route)
    return None if is_shown else Doubt("it is another user's job, which Slurm hides", "ask the user who submitted it")


def _is_own(job: SlurmJob, task: Task) -> bool:
    """By its script; by its log where a site's wrapper has given Slurm a copy of the script."""
    run = f"/{task.run.id}/"
    if run not in job.command:
        return f"{run}{task.job.log.partition('%')[0]}" in job.log
    return f"{run}{task.job.script}" in job.command or f"{run}submitit/{task.queued.job}/" in job.command


def _may_be_own(job: SlurmJob, task: Task) -> bool:
    """With such a wrapper and a log elsewhere, only the name is left."""
    has_same_name = job.name == task.job.directives.get("job-name") and os.path.isabs(task.job.log)
    return _is_own(job, task) or (has_same_name and not re.search(_ANY_RUN, job.command))


def _is_from(origin: Origin, task: Task) -> bool:
    delay = origin.submitted - task.submission.time
    if origin.command is None:
        return abs(delay) < _CLOCK_SLACK_SECONDS
    return f"/{task.run.id}/" in origin.command and delay > -_CLOCK_SLACK_SECONDS
