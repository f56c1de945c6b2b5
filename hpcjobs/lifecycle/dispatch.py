"""Handing jobs to a backend exactly once.

The submission is on disk before the backend hears of it, and is never repeated. If no id comes back, the job is
looked for, here or by any later command.
"""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from hpcjobs.backends import NotQueuedError, Report, backend_named, latest_tasks
from hpcjobs.core.findings import Place, Refusal, note, refusal, warning
from hpcjobs.lifecycle.cancel import cancel
from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.folder import Queued, Run, Submission
from hpcjobs.runs.processes import process_name
from hpcjobs.runs.tasks import Task, clear_status_files
from hpcjobs.slurm.values import array_indices

# Told of each run and submission number before it is claimed. A laptop notes them, in case its connection breaks.
witnesses: list[Callable[[Run, int], None]] = []


def first_queue(run: Run) -> list[Queued]:
    arrays = [job.directives.get("array") for job in run.record.jobs]
    return [
        Queued(index, array_indices(array) if isinstance(array, str) else None) for index, array in enumerate(arrays)
    ]


def dispatch(
    run: Run, queue: list[Queued], backend: str, number: int, report: Report, trial: Run | None = None
) -> Submission:
    """With a `trial`, the jobs start only once that has passed."""
    for witness in witnesses:
        witness(run, number)
    submission = Submission(number, backend, socket.gethostname(), time.time(), queue)
    submission.trial = str(trial.path) if trial else None
    backend_named(backend).identify(submission)
    submission.submitter = process_name(os.getpid())
    tasks = latest_tasks(run, [submission])
    for task in tasks if number > 1 else ():
        task.queued.log_offsets[str(task.array_index)] = _size(task.logs[0])
    if not run.claim(submission):
        message = "another command is submitting this run right now"
        raise refusal("already-submitted", Place(str(run.path)), message, f"see `hpcjobs status {run.id}`")
    with _status_files_set_aside(run, submission, tasks if number > 1 else []):
        try:
            backend_named(backend).start(run, submission, report)
        except NotQueuedError as problem:
            _take_back(run, submission, report)
            raise _refused(problem) from None
        except (Refusal, OSError) as problem:
            if isinstance(problem, Refusal) and problem.findings[0].rule == "submission-unanswered":
                _give_up(run, submission)
            else:
                _take_back(run, submission, report)
            raise
        except KeyboardInterrupt:
            _give_up(run, submission)
            fix = f"`hpcjobs status {run.id}` finds the job if it exists"
            report(note("lost-reply", Place(str(run.path)), "interrupted before the backend had answered", fix))
            raise
    return submission


def _give_up(run: Run, submission: Submission) -> None:
    """A program that uses the API lives on, and must not seem to be submitting still."""
    submission.submitter = ""
    with contextlib.suppress(OSError):
        run.update(submission)


def _take_back(run: Run, submission: Submission, report: Report) -> None:
    """After a refusal, cancel the jobs that were queued before it."""
    ids = [queued.id for queued in submission.queued if queued.id]
    if not ids:
        with contextlib.suppress(OSError):
            run.withdraw(submission)
        return
    for queued in submission.queued:
        queued.abandoned = queued.id is None
    _give_up(run, submission)
    place, named = Place(str(run.path)), ", ".join(ids)
    try:
        for status in poll([run]).runs:
            own = [job for job in status.jobs if job.task.submission.number == submission.number and job.task.id]
            cancel(status._replace(jobs=own))
    except Refusal as refused:
        message = f"the jobs that were queued already may still be there: {named}; {refused.findings[0].message}"
        report(warning("not-taken-back", place, message, f"run `hpcjobs cancel {run.id}`"))
    else:
        message = f"the jobs that were queued already have been cancelled: {named}"
        report(note("taken-back", place, message, "fix the recipe and submit it again"))


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


@contextlib.contextmanager
def _status_files_set_aside(run: Run, submission: Submission, tasks: list[Task]) -> Iterator[None]:
    """An earlier submission's exit status must not pass for this one's; it comes back if this one is withdrawn."""
    saved = {path: content for task in tasks for path, content in clear_status_files(task.folder).items()}
    try:
        yield
    except (Refusal, OSError):
        if all(each.number != submission.number for each in run.submissions()):
            for path, content in saved.items():
                path.write_bytes(content)
        raise


def _refused(problem: NotQueuedError) -> Refusal:
    if str(problem).startswith("cannot run"):
        fix = "submit on a login node, or use `--backend local` or `--dry-run`"
        return refusal("no-slurm", Place("sbatch"), f"sbatch was not found: {problem}", fix)
    from hpcjobs.diagnosis import diagnose_text

    fixes = [cause.fix for cause in diagnose_text(str(problem)) if cause.id != "unknown"]
    fix = fixes[0] if fixes else "compare the recipe with the site's documentation"
    what = f"step {problem.step}" if problem.step else "the job"
    return refusal("slurm-refused", Place("sbatch"), f"{what} was not queued: {problem}", fix)
