"""The attempts of a run: what each was submitted with, and what it printed."""

from collections.abc import Callable, Iterator
from pathlib import Path

from hpcjobs.api.runs import RunName, opened_run, polled
from hpcjobs.backends import latest_tasks
from hpcjobs.core.findings import Place, counted, refusal
from hpcjobs.lifecycle.follow import start_of_last_lines
from hpcjobs.runs.attempts import Attempt as Attempt
from hpcjobs.runs.attempts import LogPart, attempts_of, log_parts
from hpcjobs.runs.tasks import Task

_CHUNK_BYTES = 1024 * 1024


def attempts(run: RunName = None) -> list[Attempt]:
    """The first comes first."""
    return attempts_of(opened_run(run)[0])


def attempt_log(
    run: RunName,
    number: int,
    *,
    rank: int | None = None,
    tail: int | None = None,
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
        start = part.start if tail is None else max(part.start, start_of_last_lines(part.path, tail, part.end))
        for chunk in _read(part._replace(start=start)):
            on_log(part.path, chunk) if on_log else chunks.append(chunk)
    return b"".join(chunks).decode(errors="replace")


def _read(part: LogPart) -> Iterator[bytes]:
    with part.path.open("rb") as file:
        file.seek(part.start)
        while chunk := file.read(
            _CHUNK_BYTES if part.end is None else min(_CHUNK_BYTES, max(part.end - file.tell(), 0))
        ):
            yield chunk
