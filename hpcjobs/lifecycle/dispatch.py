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
from typing import NamedTuple

from hpcjobs.backends import NotQueuedError, Report, backend_named, latest_tasks
from hpcjobs.backends.recording import uninterrupted
from hpcjobs.core.findings import Place, Refusal, note, refusal, warning
from hpcjobs.lifecycle.cancel import cancel
from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.attempts import log_sizes
from hpcjobs.runs.folder import JobRecord, Queued, Run, Submission
from hpcjobs.runs.packs import in_arrays
from hpcjobs.runs.processes import process_name
from hpcjobs.runs.tasks import Task, clear_status_files
from hpcjobs.slurm.values import array_indices

# Told of each run and submission number before it is claimed. A laptop notes them, in case its connection breaks.
witnesses: list[Callable[[Run, int], None]] = []


class Move(NamedTuple):
    source: Path
    target: Path


class Staged(NamedTuple):
    """A change to a run, which its submission puts into effect."""

    folder: str
    moves: list[Move]


def first_queue(run: Run) -> list[Queued]:
    """All jobs of the run's latest recipe."""
    return [
        Queued(index, _tasks_of(job)) for index, job in enumerate(run.record.jobs) if run.files_of(job) == run.files
    ]


def _tasks_of(job: JobRecord) -> list[int] | None:
    if job.points:
        return list(range(len(job.points)))
    return array_indices(array) if isinstance(array := job.directives.get("array"), str) else None


def dispatch(
    run: Run,
    queue: list[Queued],
    backend: str,
    number: int,
    report: Report,
    trial: Run | None = None,
    change: Staged | None = None,
) -> Submission:
    """With a `trial`, the jobs start only once that has passed."""
    for witness in witnesses:
        witness(run, number)
    submission = Submission(number, backend, socket.gethostname(), time.time(), list(in_arrays(run, queue)))
    submission.trial = str(trial.path) if trial else None
    submission.files = change.folder if change else ""
    backend_named(backend).identify(submission)
    submission.submitter = process_name(os.getpid())
    tasks = latest_tasks(run, [submission])
    for task in tasks if number > 1 else ():
        task.queued.log_offsets |= log_sizes(task)
    if not run.claim(submission):
        message = "another command is submitting this run right now"
        raise refusal("already-submitted", Place(str(run.path)), message, f"see `hpcjobs status {run.id}`")
    with _cleared(run, submission, tasks if number > 1 else []) as moved:
        try:
            with uninterrupted():
                for move in change.moves if change else ():
                    _move(move)
                    moved.append(move)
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


def _move(move: Move) -> None:
    missing = [folder for folder in move.target.parents if not folder.exists()]
    for folder in reversed(missing):
        folder.mkdir(0o700)  # What is set aside may come from a closed folder.
    move.source.rename(move.target)


@contextlib.contextmanager
def _cleared(run: Run, submission: Submission, tasks: list[Task]) -> Iterator[list[Move]]:
    """An earlier submission's exit status must not pass for this one's.

    It comes back if this one is withdrawn, and so does every file whose move is added to the list.
    """
    saved = {path: content for task in tasks for path, content in clear_status_files(task.folder).items()}
    moved: list[Move] = []
    try:
        yield moved
    except (Refusal, OSError):
        if all(each.number != submission.number for each in run.submissions()):
            for path, content in saved.items():
                path.write_bytes(content)
            for move in reversed(moved):
                move.target.rename(move.source)
        raise


def _refused(problem: NotQueuedError) -> Refusal:
    if str(problem).startswith("cannot run"):
        fix = "submit on a login node, or use `--backend local` or `--dry-run`; `--host ALIAS` reaches one over ssh"
        return refusal("no-slurm", Place("sbatch"), f"sbatch was not found: {problem}", fix)
    from hpcjobs.diagnosis import diagnose_text

    fixes = [cause.fix for cause in diagnose_text(str(problem)) if cause.id != "unknown"]
    fix = fixes[0] if fixes else "compare the recipe with the site's documentation"
    what = f"step {problem.step}" if problem.step else "the job"
    return refusal("slurm-refused", Place("sbatch"), f"{what} was not queued: {problem}", fix)
