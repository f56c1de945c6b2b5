"""A run's attempts. Each is one submission, with its own scripts and its own part of each log."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.runs.folder import Run, Submission
from hpcjobs.runs.labels import read_labels
from hpcjobs.runs.tasks import Task, read_status_files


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


def attempts_of(run: Run) -> list[Attempt]:
    run = copy.copy(run)  # Reading its submissions may change its jobs, which the caller's tasks point to.
    return [_attempt(run, submission) for submission in run.submissions()]


def _attempt(run: Run, submission: Submission) -> Attempt:
    jobs = [run.record.jobs[queued.job] for queued in submission.queued]
    folder, ids = run.files_of(jobs[0]), tuple(queued.id for queued in submission.queued if queued.id)
    files = folder / "recipe.yaml", tuple(run.path / job.script for job in jobs)
    return Attempt(submission.number, submission.time, ids, *files, read_labels(folder).overrides, run.code_of(jobs[0]))


class LogPart(NamedTuple):
    path: Path
    start: int
    end: int | None


def log_sizes(task: Task) -> dict[str, int]:
    """As `Queued.log_offsets` keeps them, before the task is submitted again."""
    ranks = task.folder / "ranks"
    others = [*task.logs[1:], *(ranks.iterdir() if task.job.ranks > 1 and os.path.isdir(ranks) else ())]
    sizes = {_key(task, path): size for path in others if (size := _size(path))}
    return {str(task.array_index): _size(task.logs[0]), **sizes}


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _key(task: Task, path: Path) -> str:
    return str(task.array_index) if path == task.logs[0] else f"{task.array_index}/{path.name}"


def log_start(task: Task, path: Path) -> int:
    """The byte at which the task's attempt starts in one of its logs."""
    return task.queued.log_offsets.get(_key(task, path), 0)


def log_starts(task: Task) -> list[int]:
    return [log_start(task, path) for path in task.logs]


def id_in_log_names(task: Task) -> str | None:
    """`%j` for a task of an array, which has a job id of its own that only it can tell."""
    if task.array_index is None or not re.search(r"%\d*[jJ]", f"{task.job.log} {task.job.error_log}"):
        return None
    files = read_status_files(task.folder)
    return files.own_id if files.job_id == task.queued.id else task.queued.own_ids.get(str(task.array_index))


def keep_log_names(tasks: list[Task]) -> None:
    """The next attempt of these tasks replaces the status files that their logs are found by."""
    known = [(task, own) for task in tasks if (own := id_in_log_names(task))]
    for task, own in known:
        task.queued.own_ids[str(task.array_index)] = own
    for task in {task.submission.number: task for task, _ in known}.values():
        task.run.update(task.submission)


def log_parts(task: Task, later: list[Task], rank: int | None) -> Iterator[LogPart]:
    """`later` are the same job's later attempts, in order. They append to its logs, unless theirs have other names."""

    def files(each: Task) -> list[Path]:
        return each.logs if rank is None else each.rank_logs(rank)

    for path in files(task):
        same = ((each, own) for each in later for own in files(each) if own.resolve() == path.resolve())
        ends = (log_start(each, own) for each, own in same)
        yield LogPart(path, log_start(task, path), next(ends, None))
