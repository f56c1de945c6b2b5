"""Why a run failed or still waits: the causes of all its jobs, as one list."""

from contextlib import suppress
from pathlib import Path

from hpcjobs.core.findings import Refusal
from hpcjobs.core.mirrors import mirror_of
from hpcjobs.diagnosis import Cause, diagnose
from hpcjobs.lifecycle.briefs import facts_of
from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.attempts import log_starts
from hpcjobs.runs.folder import Run
from hpcjobs.runs.packs import was_left_out
from hpcjobs.runs.status import TRIAL_NOT_PASSED, JobStatus, RunStatus

_MOST_JOBS_READ = 20


def explained(status: RunStatus) -> list[Cause]:
    """Jobs that ended badly come first, what merely waited for them is left out, and no cause is given twice."""
    troubled = sorted((job for job in status.jobs if job.state != "COMPLETED"), key=_reading_order)
    failed_steps = {job.task.job.step for job in troubled if job.is_over}
    troubled = [job for job in troubled if failed_steps.isdisjoint(job.task.job.after)]
    causes: dict[str, Cause] = {}
    for job in troubled[:_MOST_JOBS_READ]:
        for cause in causes_of(job):
            if cause.file is None and status.jobs[1:]:  # No log's name tells which job it is.
                cause = cause._replace(evidence=f"job {job.task.id}: {cause.evidence}")
            causes.setdefault(cause.cause, cause)
    for trial in filter(None, {job.task.submission.trial for job in troubled if job.reason == TRIAL_NOT_PASSED}):
        with suppress(Refusal):  # Its folder may have been removed.
            causes |= {cause.cause: cause for each in poll([Run.open(Path(trial))]).runs for cause in explained(each)}
    return list(causes.values())


def causes_of(job: JobStatus) -> list[Cause]:
    """In its latest attempt."""
    task = job.task
    logs, starts = (task.job_logs, []) if was_left_out(job) else (task.logs, log_starts(task))
    return [each._replace(fix=_in_the_original(each.fix, task.run)) for each in diagnose(logs, facts_of(job), starts)]


def _reading_order(job: JobStatus) -> tuple[bool, bool]:
    return not job.is_over, was_left_out(job)


def _in_the_original(fix: str, run: Run) -> str:
    """A traceback names the snapshot's files, and an edit there would not reach the project."""
    source = (run.record.code or {}).get("source") if run.record.has_snapshot else None
    fix = fix.replace(f"{run.path.resolve()}/code/", f"{source}/") if source else fix
    mirror = mirror_of(Path(run.record.submitted_from))  # Nor would one in the copy of a laptop's project.
    return fix.replace(f"the error at {mirror.root}/", "the error at ") if mirror else fix
