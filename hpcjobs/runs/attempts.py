"""A run's attempts. Each is one submission, with its own scripts and its own part of each log."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcjobs.runs.tasks import Task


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
