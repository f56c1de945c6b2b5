"""A better `time`, `cpus` and `memory`, from what the jobs used."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hpcjobs.backends import backend_named
from hpcjobs.core.units import divide_up, short_time, slurm_memory
from hpcjobs.diagnosis.cures import more_memory
from hpcjobs.report.table import Row
from hpcjobs.runs.retries import memory_now
from hpcjobs.runs.silence import hung_for

_HEADROOM = 1.5
_WORTH_A_CHANGE = 0.7  # Of what was asked for.
_LEAST_MINUTES = 5


class Suggestion(NamedTuple):
    step: str | None
    key: str
    value: str
    reason: str


def suggestions(rows: list[Row]) -> list[Suggestion]:
    """For each step, enough for its most demanding job."""
    found = []
    for step in dict.fromkeys(row.job.task.job.step for row in rows):
        own = [row for row in rows if row.job.task.job.step == step]
        found += [Suggestion(step or None, *each) for rule in (_time, _cpus, _memory) for each in rule(own)]
    return found


def lacked_time(row: Row) -> bool:
    return row.job.state == "TIMEOUT" and not hung_for(row.job)


def more_time(seconds: int) -> int:
    return 2 * seconds


def lacked_memory(row: Row) -> bool:
    is_used_up = (row.usage.memory_used or 0) >= (row.usage.memory_asked or math.inf)
    return row.job.state == "OUT_OF_MEMORY" or (row.job.state == "FAILED" and is_used_up)


def memory_asked(rows: list[Row]) -> int:
    """In MiB; 0 where that is not known."""
    return max((row.usage.memory_asked or 0 for row in rows), default=0) // 1024**2


def enough_memory(rows: list[Row]) -> int:
    """In MiB, where one of these jobs has run out."""
    return more_memory(max(memory_asked(rows), *((row.usage.memory_used or 0) // 1024**2 for row in rows)))


def _how_to_apply(rows: list[Row]) -> str:
    return f"apply it with `hpcjobs resume {rows[0].job.task.run.id} --fix`"


def _completed(rows: list[Row]) -> list[Row]:
    """A job that failed early says nothing of what a good one needs."""
    return [row for row in rows if row.job.state == "COMPLETED"]


def _time(rows: list[Row]) -> Iterator[tuple[str, str, str]]:
    if had := max((row.usage.limit_seconds or 0 for row in rows if lacked_time(row)), default=0):
        reason = f"a job ran out of its {short_time(had)}; {_how_to_apply(rows)}, or use `requeue`"
        yield "time", short_time(more_time(had)), reason
        return
    timed = [row.usage for row in _completed(rows) if row.usage.seconds is not None]
    if not timed or any(row.job.restarts for row in rows):
        return
    longest = max(timed, key=lambda usage: usage.seconds or 0)
    minutes = max(divide_up(math.ceil((longest.seconds or 0) * _HEADROOM), 300) * 5, _LEAST_MINUTES)
    limit = longest.limit_seconds
    if limit is None or minutes * 60 < limit * _WORTH_A_CHANGE or (longest.seconds or 0) > 0.9 * limit:
        took = f"the longest job took {short_time(math.ceil(longest.seconds or 0))}"
        yield "time", short_time(minutes * 60), took + (f" of {short_time(limit)}" if limit else "")


def _cpus(rows: list[Row]) -> Iterator[tuple[str, str, str]]:
    measured = [row.usage for row in _completed(rows) if row.usage.cpu_seconds and row.usage.seconds and row.usage.cpus]
    if measured:
        busy = max((usage.cpu_seconds or 0) / (usage.seconds or 1) / usage.nodes for usage in measured)
        had = max((usage.cpus or 0) // usage.nodes for usage in measured)
        processes = max(divide_up(row.job.task.job.ranks, row.usage.nodes) for row in _completed(rows))
        enough = divide_up(math.ceil(busy * _HEADROOM), processes) * processes
        if enough < had * _WORTH_A_CHANGE:
            yield "cpus", str(enough), f"at most {busy:.1f} of {had} CPUs a node were busy on average"


def _memory(rows: list[Row]) -> Iterator[tuple[str, str, str]]:
    asked = memory_asked(rows)
    if asked and any(map(lacked_memory, rows)):
        reason = f"a job ran out of its {slurm_memory(asked)}; {_how_to_apply(rows)}"
        yield "memory", slurm_memory(enough_memory(rows)), reason
        return
    raised = max((memory_now(row.job.task) or 0 for row in rows if row.job.task.job.retries), default=0)
    if raised and raised >= asked:
        yield "memory", slurm_memory(raised), "a job ran out of memory, and `retry` gave it this much"
        return
    # The local backend sees only the largest process, which is too little to go by.
    measured = [row for row in _completed(rows) if not backend_named(row.job.task.submission.backend).runs_here]
    used = max((row.usage.memory_used or 0 for row in measured), default=0) // 1024**2
    enough = divide_up(math.ceil(used * _HEADROOM), 1024) * 1024
    if used and asked and (enough < asked * _WORTH_A_CHANGE or used > 0.9 * asked):
        yield "memory", slurm_memory(enough), f"at most {used}M of {slurm_memory(asked)} a node was seen in use"
