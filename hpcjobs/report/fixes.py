"""What `why` and `report` advise for the jobs that failed, as changes to the recipe. `resume --fix` applies them."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import NamedTuple

from hpcjobs.checks.suggest import as_value, changes_of, replanned
from hpcjobs.core.findings import Changes, Finding, Place, counted, note, warning
from hpcjobs.core.units import UNLIMITED, parse_time
from hpcjobs.diagnosis import Cause
from hpcjobs.diagnosis.causes import all_rules
from hpcjobs.diagnosis.cures import blamed_nodes, cure_of, more_memory
from hpcjobs.lifecycle.explanation import causes_of
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan
from hpcjobs.report.advice import enough_memory, lacked_memory, lacked_time, memory_asked, more_time
from hpcjobs.report.table import Row
from hpcjobs.report.usage import usage_of
from hpcjobs.runs.attempts import log_starts
from hpcjobs.runs.retries import bad_nodes, memory_now
from hpcjobs.runs.status import TRIAL_NOT_PASSED, UNKNOWN, JobStatus

_MOST_LOGS_READ = 200  # In each step. Further jobs are judged by their state.
_UNFINISHED = ("requeues-used", "stopped-for-requeue", "preempted", "cancelled")  # Nothing was wrong with these.
_PLACE = Place("--fix")


class Fix(NamedTuple):
    """For the jobs of one step that have one cause."""

    changes: Changes
    finding: Finding  # A warning if these jobs will probably fail again.
    is_for_a_failure: bool = True  # Not if it only keeps what `retry` had changed.


class _Failure(NamedTuple):
    row: Row
    cause: Cause | None


def fixes_for(jobs: list[JobStatus], plan: Plan, given: Collection[str]) -> Iterator[Fix]:
    """For all `jobs` that will be submitted again; a change holds for a whole step. The user sets the keys `given`."""
    if any(job.reason == TRIAL_NOT_PASSED for job in jobs):
        message = "the run's trial did not pass, and `--fix` takes no change from a trial"
        yield Fix(Changes(), warning("no-fix", _PLACE, message, f"see `hpcjobs why {jobs[0].task.run.id}`"))
    rows = [Row(job, {}, {}, usage) for job, usage in zip(jobs, usage_of(jobs), strict=True)]
    for step in dict.fromkeys(job.task.job.step for job in jobs):
        own = [row for row in rows if row.job.task.job.step == step]
        planned = [job for job in plan.jobs if job.step == step]
        failures: dict[str, list[_Failure]] = {}
        # A job that was cancelled has not failed, and nor has one that waited for another.
        for index, row in enumerate(row for row in own if row.job.state != "CANCELLED"):
            causes = causes_of(row.job) if index < _MOST_LOGS_READ else []
            failure = _Failure(row, causes[0] if causes else None)
            failures.setdefault(_remedy(failure), []).append(failure)
        fixes = [_fix(remedy, alike, own, planned) for remedy, alike in failures.items()]
        taken = {key for fix in fixes for key in fix.changes}
        fixes += (fix._replace(is_for_a_failure=False) for fix in _retried(own, planned) if not taken & {*fix.changes})
        for fix in fixes:
            named = Changes({f"steps.{step}.{key}" if step else key: each for key, each in fix.changes.items()})
            if not any(key in given for key in (*fix.changes, *named)):
                yield fix._replace(changes=named, finding=fix.finding._replace(changes=named))


def _retried(rows: list[Row], planned: list[Job]) -> Iterator[Fix]:
    """What `retry` had changed. The jobs still need it, whatever has ended them since."""
    memory = max(memory_now(row.job.task) or 0 for row in rows)
    if memory > max(job.request.memory or 0 for job in planned):
        changes = Changes(each for job in planned for each in changes_of(job, {"memory": memory}).items())
        yield _made(changes, "`retry` had raised the memory")
    if changes := _excluding([], rows, planned):
        yield _made(changes, "`retry` had left out a node that failed")


def _remedy(failure: _Failure) -> str:
    """`memory`, `time`, `node` or `restart`; else the id of the cause."""
    row, cause = failure
    if lacked_memory(row):
        return "memory"
    if lacked_time(row):
        return "time"
    if row.job.state == "PREEMPTED" or (cause.id in _UNFINISHED if cause else row.job.state == UNKNOWN):
        return "restart"
    return (cure_of(cause) or all_rules()[cause.id].raises or cause.id) if cause else "unread"


def _fix(remedy: str, failures: list[_Failure], rows: list[Row], planned: list[Job]) -> Fix:
    task, cause = failures[0].row.job.task, failures[0].cause
    who = f"job {task.id}" + (f" and {counted(len(failures) - 1, 'other')}" if failures[1:] else "")
    said = f"{who}: {cause.cause.rstrip('.') if cause else failures[0].row.job.state}"
    if remedy == "memory":
        if had := memory_asked(rows):
            return _more("memory", had, enough_memory(rows), planned, said)
        by_default = max(job.choice.chosen.share.held_memory or 0 for job in planned)
        return _more("memory", by_default, more_memory(by_default), planned, said)
    if remedy == "time":
        had = max(_time_given(each.row) for each in failures) or max(map(_default_time, planned))
        return _more("time", had, more_time(had), planned, said)
    changes = _excluding(failures, rows, planned) if remedy == "node" else Changes()
    if cause and remedy == cause.id:
        changes = Changes(_not_yet_set(all_rules()[cause.id].change, planned))
    if changes or remedy in ("node", "restart"):
        return _made(changes, said)
    return Fix(
        changes, warning("no-fix", _PLACE, f"{said}; no change is known that cures this", cause.fix if cause else "")
    )


def _time_given(row: Row) -> int:
    """An administrator may have raised or lowered the limit that the job asked for."""
    asked = parse_time(str(row.job.task.directives.get("time"))) or 0
    return max(row.usage.limit_seconds or 0, asked if asked < UNLIMITED else 0)


def _default_time(job: Job) -> int:
    partition = job.cluster.partitions.get(job.choice.chosen.partition or "")
    return (partition and partition.default_time) or 0


def _made(changes: Changes, said: str) -> Fix:
    made = ", ".join(f"`{key}: {value}`" for key, value in changes.items() if value is not None)
    return Fix(changes, note("fix", _PLACE, f"{said}; {f'now with {made}' if made else 'this needs no change'}", ""))


def _more(key: str, had: int, wanted: int, planned: list[Job], said: str) -> Fix:
    """As much of it as the cluster gives, and for no job less than the recipe asks for now."""
    if not had:
        return Fix(
            Changes(), warning("no-fix", _PLACE, f"{said}; it is not known how much it had", f"give `--set {key}=...`")
        )
    unit = 60 if key == "time" else 1
    amounts = range(had + unit, max(wanted, *(getattr(job.request, key) or 0 for job in planned)) + 1, unit) or [wanted]

    def is_too_much(amount: int) -> bool:
        others = (replanned(job, {key: amount}) for job in planned)
        return any(other is None or bool(other.choice.chosen.violations) for other in others)

    fitting = amounts[: bisect_left(amounts, True, key=is_too_much)] if is_too_much(amounts[-1]) else amounts
    if not fitting:
        message = f"{said}; its {as_value(key, had)} is the most that it can have"
        fix = "use `--set requeue=3` and checkpoints" if key == "time" else "use less, or spread it over more `nodes`"
        return Fix(Changes(), warning("no-fix", _PLACE, message, f"{fix}, or choose another `partition`"))
    return _made(Changes(each for job in planned for each in changes_of(job, {key: fitting[-1]}).items()), said)


def _excluding(failures: list[_Failure], rows: list[Row], planned: list[Job]) -> Changes:
    blamed = [node for row in rows for node in bad_nodes(row.job.task)]
    for (job, *_), cause in failures:
        blamed += blamed_nodes(job.task.logs, log_starts(job.task), cause) if cause else []
    nodes = dict.fromkeys([*planned[0].recipe.sbatch.get("exclude", ()), *blamed])
    return Changes({"sbatch.exclude": ",".join(nodes)} if blamed else {})


def _not_yet_set(change: dict[str, str], planned: list[Job]) -> dict[str, str]:
    return {key: text for key, text in change.items() if planned[0].recipe.origins.spelling(key) != text}
