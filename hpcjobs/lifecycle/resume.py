"""Submitting again what did not succeed."""

import contextlib
import os
import time
from typing import NamedTuple

from hpcjobs.backends import Report, latest_tasks
from hpcjobs.core.findings import Place, Refusal, counted, note, refusal, warning
from hpcjobs.lifecycle.dispatch import Staged, dispatch, first_queue
from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.attempts import keep_log_names
from hpcjobs.runs.folder import Queued, Run, Submission
from hpcjobs.runs.status import NO_JOB, TRIAL_NOT_PASSED, JobStatus, RunStatus
from hpcjobs.runs.tasks import Task

_BACKLOG_SECONDS = 3  # A controller that has just woken up may answer squeue before an older sbatch.


class Resumption(NamedTuple):
    run: Run
    jobs: list[JobStatus] | None  # None if the run was never submitted.
    backend: str
    number: int


def refuse_trial(run: Run) -> None:
    if run.record.is_trial:
        message = "the run is a trial, which holds a small, short job and not the real one"
        raise refusal("trial", Place(str(run.path)), message, "run `hpcjobs try` or `hpcjobs submit` on the recipe")


def submit_folder(run: Run) -> str:
    if not os.path.isdir(run.record.submitted_from):
        message = f"the folder that it was submitted from is gone: {run.record.submitted_from}"
        raise refusal("missing-workdir", Place(str(run.path)), message, "put it back, or submit the recipe anew")
    return run.record.submitted_from


def left_to_do(status: RunStatus, backend: str | None, report: Report, force: bool = False) -> Resumption:
    """The jobs that ended without success; with `force`, also those not known."""
    run, place, last = status.run, Place(str(status.run.path)), status.last_submission
    refuse_trial(run)
    if any(job.reason == NO_JOB for job in status.jobs):
        time.sleep(_BACKLOG_SECONDS)
        status = _looked_at_again(status)
    if (doubt := status.submitting) and not (force and doubt.may_be_overruled):
        raise refusal("still-active", place, f"the run may still be going: {doubt.reason}", doubt.fix)
    going = [job for job in status.jobs if job.is_alive or (job.doubt and not force)]
    unfinished = [job for job in status.jobs if job.state != "COMPLETED" and (job.is_over or (job.doubt and force))]
    has_order = any(job.after or job.max_parallel for job in run.record.jobs)
    if going and (has_order or not unfinished):
        raise _still_active(status, going)
    submit_folder(run)
    if going:
        message = f"this leaves out {counted(len(going), 'job')} that may still succeed"
        report(note("still-active", place, message, "resume again once the run has ended"))
    if any(job.reason == TRIAL_NOT_PASSED for job in unfinished):
        message = "the run's trial did not pass, and `resume` submits its jobs without another"
        fix = f"to try a changed recipe, run `hpcjobs cancel {run.id}` and `hpcjobs submit --try`"
        report(warning("trial", place, message, fix))
    # The number follows what `status` first saw, so that of two resumes at once only one gets it.
    backend, number = backend or (last.backend if last else "sbatch"), last.number + 1 if last else 1
    return Resumption(run, unfinished if status.jobs else None, backend, number)


def resume(todo: Resumption, report: Report, change: Staged | None = None) -> Submission:
    """With the scripts of the run's latest recipe."""
    run = todo.run
    queue = first_queue(run) if todo.jobs is None else _queue_of(run, todo.jobs)
    keep_log_names([job.task for job in todo.jobs or []])
    submission = dispatch(run, queue, todo.backend, todo.number, report, change=change)
    for task in latest_tasks(run, [submission]) if len(run.changes) > 1 else ():
        _point_to_log(task)
    return submission


def _point_to_log(task: Task) -> None:
    link, log = task.folder / "job.log", os.path.relpath(task.logs[0], task.folder)
    if task.job.log.startswith("logs/") and not task.job.pack and link.is_symlink() and os.readlink(link) != log:
        with contextlib.suppress(OSError):  # The job is queued, whatever becomes of this.
            link.unlink()
            link.symlink_to(log)


def _looked_at_again(status: RunStatus) -> RunStatus:
    found, folders = poll([status.run]), {job.task.folder for job in status.jobs}
    if not found.runs:
        raise Refusal(*found.problems)
    return found.runs[0]._replace(jobs=[job for job in found.runs[0].jobs if job.task.folder in folders])


def _still_active(status: RunStatus, going: list[JobStatus]) -> Refusal:
    run, job = status.run, next((job for job in going if job.is_alive), going[0])
    if job.doubt:
        message = f"the run may still be going: {job.doubt.reason}"
        fix = f"{job.doubt.fix}; if you are sure that it has ended, run `hpcjobs resume --force {run.id}`"
    elif all(each.state == "COMPLETING" for each in going):
        message, fix = "the run is still COMPLETING", "Slurm is ending it; try again in a few seconds"
    else:
        message, fix = f"the run is still {job.state}", f"wait for it, or run `hpcjobs cancel {run.id}` first"
    return refusal("still-active", Place(str(run.path)), message, fix)


def _queue_of(run: Run, jobs: list[JobStatus]) -> list[Queued]:
    """A change may have put a point into another array than the one that it last ran in."""
    wanted = {
        (task.job.step, task.array_index if task.point is None else task.point) for task in (job.task for job in jobs)
    }
    queue = []
    for queued in first_queue(run):
        job = run.record.jobs[queued.job]
        own = [row for row in queued.indices if (job.step, job.points[row or 0] if job.points else row) in wanted]
        if own:
            queue.append(Queued(queued.job, None if own == [None] else [row for row in own if row is not None]))
    return queue
