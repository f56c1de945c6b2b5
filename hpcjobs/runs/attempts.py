"""A run's attempts. Each is one submission, with its own scripts and its own part of each log."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.runs.folder import Run, Submission
from hpcjobs.runs.labels import read_labels
from hpcjobs.runs.tasks import Task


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


def log_parts(task: Task, later: list[Task], rank: int | None) -> Iterator[LogPart]:
    """`later` are the same job's later attempts, in order. They append to its logs, unless theirs have other names."""

    def files(each: Task) -> list[Path]:
        return each.logs if rank is None else each.rank_logs(rank)

    for path in files(task):
        same = ((each, own) for each in later for own in files(each) if own.resolve() == path.resolve())
        ends = (each.queued.log_offsets.get(_key(each, own), 0) for each, own in same)
        yield LogPart(path, task.queued.log_offsets.get(_key(task, path), 0), next(ends, None))
