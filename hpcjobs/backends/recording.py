"""Writing down what a backend has done. A folder that cannot be written to never undoes it."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from hpcjobs.backends import Report
from hpcjobs.core.findings import Finding, Place, error, warning
from hpcjobs.runs.folder import CANCELLED, Queued, Run, Submission
from hpcjobs.runs.tasks import Task


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back a request to end until the job's id is written down."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for caught_number in caught[:1]:
            signal.raise_signal(caught_number)


def record_id(run: Run, submission: Submission, queued: Queued, report: Report) -> None:
    try:
        run.update(submission)
    except OSError as problem:
        message = f"job {queued.id} is queued, but its id could not be recorded: {problem.strerror}"
        fix = "make room in the run's folder, and do not submit it again: `hpcjobs status` finds the job"
        report(warning("not-recorded", Place(str(run.path)), message, fix))


def mark_cancelled(task: Task) -> bool:
    try:
        task.folder.mkdir(parents=True, exist_ok=True)
        (task.folder / CANCELLED).touch()
        if task.job.pack:
            task.pack_cancel_mark.touch()
    except OSError:
        return False
    return True


def not_cancelled(run: Run, message: str, fix: str) -> Finding:
    return error("cannot-cancel", Place(str(run.path)), message, fix)
