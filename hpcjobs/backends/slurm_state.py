"""The state of Slurm's jobs: from the controller, else from accounting, else from the job's own status files."""

import contextlib
import functools
import time
from collections.abc import Callable

from hpcjobs.backends.slurm_view import SlurmView
from hpcjobs.runs.attempts import log_start
from hpcjobs.runs.folder import Submission
from hpcjobs.runs.packs import point_status
from hpcjobs.runs.status import NO_JOB, SETTLING_SECONDS, UNANSWERED, UNKNOWN, Doubt, JobStatus, StoredRun, not_known
from hpcjobs.runs.tasks import SIGNALLED, StatusFiles, Task, ending_in_log, read_status_files
from hpcjobs.slurm.accounting import accounted_jobs
from hpcjobs.slurm.client import ENDED, SlurmJob

_MAY_BE_REQUEUED = ("PREEMPTED", "NODE_FAIL", "REQUEUED")


def poll_slurm(runs: list[StoredRun]) -> list[JobStatus]:
    view = SlurmView()
    for each in runs:
        _locate(each, view)
    unlisted = [task for each in runs for task in each.tasks if _needs_accounting(task, each, view)]
    accounted = dict(zip(map(id, unlisted), view.accounted(unlisted, accounted_jobs), strict=True))
    statuses = []
    for each in runs:
        statuses += _statuses(each, view, accounted)
    return statuses


def _statuses(stored: StoredRun, view: SlurmView, accounted: dict[int, SlurmJob | None]) -> list[JobStatus]:
    packs: dict[tuple[int, int | None], JobStatus] = {}

    def of_task(task: Task) -> JobStatus:
        if not task.job.pack:
            return _status(task, stored, view, accounted.get(id(task)))
        if (key := (id(task.queued), task.slurm_index)) not in packs:
            packs[key] = _status(task, stored, view, accounted.get(id(task)))
        return point_status(packs[key]._replace(task=task), stored.endings[task.submission.number])

    jobs = [of_task(task) for task in stored.tasks]
    _remember_endings(
        stored, [*((job.task.job_id, job) for job in packs.values()), *((job.task.id, job) for job in jobs)]
    )
    return jobs


def _locate(stored: StoredRun, view: SlurmView) -> None:
    """Fill in the ids and clusters that no reply told."""
    lost: dict[tuple[int, int], list[Task]] = {}
    for task in stored.tasks:
        if task.queued.abandoned:
            continue
        if task.queued.id is None:
            lost.setdefault((task.submission.number, id(task.queued)), []).append(task)
        elif task.queued.cluster is None and "clusters" in task.job.directives and (job := view.queued(task)):
            task.queued.cluster = job.cluster
    for (number, _), tasks in lost.items():
        is_final = number not in stored.submitting  # Until then the record is the submitter's to write.
        if find_lost_job(tasks, stored.submissions, view, is_final) and is_final:
            with contextlib.suppress(OSError):
                stored.run.update(tasks[0].submission)


def find_lost_job(tasks: list[Task], submissions: list[Submission], view: SlurmView, is_final: bool) -> bool:
    """It is known by its script's path, or by the id that it wrote when it started."""
    queued = tasks[0].queued
    earlier = {each.id for submission in submissions for each in submission.queued if each.job == queued.job}
    beside = {each.id for each in tasks[0].submission.queued}  # A last, smaller pack has the others' script.
    for job in (job for job in view.queued_under_any_id(tasks) if job.id.partition("_")[0] not in beside):
        if job.state not in ENDED or job.id.partition("_")[0] not in earlier:
            queued.id, queued.cluster = job.id.partition("_")[0], job.cluster
            return True
    # A submitter clears the earlier status files before it calls sbatch.
    written = (read_status_files(task.folder).job_id or "" for task in tasks)
    queued.id = next((each for each in written if each.isdecimal() and (is_final or each not in earlier)), None)
    return queued.id is not None


def _needs_accounting(task: Task, stored: StoredRun, view: SlurmView) -> bool:
    ending = stored.endings[task.submission.number].get(task.job_id or "", [UNKNOWN])
    return task.id is not None and ending[0] == UNKNOWN and not view.queued(task)


def _status(task: Task, stored: StoredRun, view: SlurmView, accounted: SlurmJob | None) -> JobStatus:
    if task.queued.abandoned:
        return JobStatus(task, "CANCELLED", reason="it was never queued")
    if task.id is None and task.submission.number in stored.submitting:
        return not_known(task, stored.submitting[task.submission.number])
    if task.id is None:
        doubt = view.doubt(task) or (UNANSWERED if time.time() - task.submission.time < SETTLING_SECONDS else None)
        return not_known(task, doubt) if doubt else JobStatus(task, UNKNOWN, reason=NO_JOB)
    job, kept = view.queued(task), stored.endings[task.submission.number].get(task.job_id or "")
    if job and job.state not in ENDED:
        return JobStatus(task, job.state, None, job.restarts, job.reason, node_list=job.node_list)
    if not job and kept and kept[0] != UNKNOWN:
        return JobStatus(task, *kept)
    return _unlisted_or_ended(task, job, accounted, (lambda: None) if kept else functools.partial(view.doubt, task))


def _unlisted_or_ended(
    task: Task, job: SlurmJob | None, accounted: SlurmJob | None, doubt: Callable[[], Doubt | None]
) -> JobStatus:
    """`doubt` may ask Slurm, so it is called only where nothing else proves the end."""
    files = read_status_files(task.folder)
    if task.job.pack:  # A point's files tell nothing of its pack.
        files = StatusFiles(task.job_id if task.job_logs[0].exists() else None, None, 0, None, was_cancelled=False)
    if not job and accounted and accounted.state in ENDED and not (_may_return(task, accounted.state) and doubt()):
        job = accounted
    if job:
        code = files.exit_code if job.state != "COMPLETED" and files.exit_code else job.exit_code
        return JobStatus(task, job.state, code, max(job.restarts, files.restarts), job.reason)
    status = JobStatus(task, UNKNOWN, files.exit_code, files.restarts)
    if files.exit_code == 0:
        return status._replace(state="COMPLETED")
    log = task.job_logs[-1]
    ending = ending_in_log(log, 0 if task.job.pack else log_start(task, log)) if files.job_id else None
    # Slurm may have requeued a job that it ended itself, and only the controller knows.
    is_proved = files.exit_code not in (None, SIGNALLED) and not _may_return(task, ending)
    if not is_proved and (found := doubt()):
        return not_known(task, found, files.restarts)
    state = ending if ending in ENDED else "CANCELLED" if files.was_cancelled else files.exit_code and "FAILED"
    if state:
        return status._replace(state=state)
    left = "left no exit status" if files.job_id else "never started"
    return status._replace(reason=f"Slurm has forgotten the job, which {left}")


def _may_return(task: Task, ending: str | None) -> bool:
    return ending in _MAY_BE_REQUEUED or (task.job.retries and ending != "COMPLETED")


def _remember_endings(stored: StoredRun, jobs: list[tuple[str | None, JobStatus]]) -> None:
    merged = {number: dict(endings) for number, endings in stored.endings.items()}
    for job_id, job in jobs:
        endings = merged[job.task.submission.number]
        if job_id and job.is_over:
            endings[job_id] = [job.state, job.exit_code, job.restarts]
        elif job_id and job.is_alive:
            endings.pop(job_id, None)
    for submission in stored.submissions:
        if merged.get(submission.number) != stored.endings.get(submission.number):
            with contextlib.suppress(OSError):  # A run that cannot be written to can still be looked at.
                stored.run.save_endings(submission, merged[submission.number])
