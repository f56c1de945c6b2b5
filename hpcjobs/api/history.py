"""The attempts of a run: what each was submitted with, and what it printed."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.api.runs import RunName, opened_run, polled
from hpcjobs.backends import latest_tasks
from hpcjobs.core.findings import Place, counted, refusal
from hpcjobs.runs.attempts import LogPart, log_parts
from hpcjobs.runs.folder import Run, Submission
from hpcjobs.runs.labels import read_labels
from hpcjobs.runs.tasks import Task

_CHUNK_BYTES = 1024 * 1024


class Attempt(NamedTuple):
    """The first submission of a run, or one `resume`."""

    number: int
    time: float
    job_ids: tuple[str, ...]
    recipe: Path
    scripts: tuple[Path, ...]
    overrides: Mapping[str, str]  # All that was `--set` up to this attempt, with secrets hidden.
    code: dict[str, Any] | None

    def as_json(self) -> dict[str, Any]:
        files = {"recipe": str(self.recipe), "scripts": list(map(str, self.scripts))}
        jobs = {"attempt": self.number, "time": self.time, "jobs": list(self.job_ids)}
        return {**jobs, **files, "set": dict(self.overrides), "code": self.code}


def attempts(run: RunName = None) -> list[Attempt]:
    """The first comes first."""
    found = opened_run(run)[0]
    return [_attempt(found, submission) for submission in found.submissions()]


def _attempt(run: Run, submission: Submission) -> Attempt:
    jobs = [run.record.jobs[queued.job] for queued in submission.queued]
    folder, ids = run.files_of(jobs[0]), tuple(queued.id for queued in submission.queued if queued.id)
    files = folder / "recipe.yaml", tuple(run.path / job.script for job in jobs)
    return Attempt(submission.number, submission.time, ids, *files, read_labels(folder).overrides, run.code_of(jobs[0]))


def attempt_log(
    run: RunName,
    number: int,
    *,
    rank: int | None = None,
    on_log: Callable[[Path, bytes], None] | None = None,
) -> str:
    """What the jobs of one attempt printed. With `on_log`, that gets it piece by piece, and the result is empty."""
    status = polled(run)[0]
    submissions, chunks = status.run.submissions(), list[bytes]()
    if all(each.number != number for each in submissions):
        message = f"the run has {counted(len(submissions), 'attempt')}, so there is no attempt {number}"
        raise refusal("unknown-attempt", Place("--attempt"), message, f"`hpcjobs status {status.run.id}` lists them")
    tasks: dict[Path, list[Task]] = {job.task.folder: [] for job in status.jobs}
    for submission in (each for each in submissions if each.number >= number):
        for task in latest_tasks(status.run, [submission]):
            tasks.get(task.folder, []).append(task)
    own = (each for each in tasks.values() if each and each[0].submission.number == number)
    parts = [part for task, *later in own for part in log_parts(task, later, rank) if part.path.is_file()]
    if not parts:
        message = f"attempt {number} has left no such log"
        raise refusal("no-log", Place(str(status.run.path)), message, f"see `hpcjobs status {status.run.id}`")
    for part in parts:
        for chunk in _read(part):
            on_log(part.path, chunk) if on_log else chunks.append(chunk)
    return b"".join(chunks).decode(errors="replace")


def _read(part: LogPart) -> Iterator[bytes]:
    with part.path.open("rb") as file:
        file.seek(part.start)
        while chunk := file.read(
            _CHUNK_BYTES if part.end is None else min(_CHUNK_BYTES, max(part.end - file.tell(), 0))
        ):
            yield chunk
