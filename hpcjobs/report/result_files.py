"""Which of the files that `metrics` matches are a job's own.

Those in its folder are. Any other must have been written while the job ran, and no other job may have as good a claim.
"""

import functools
import glob
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.backends import latest_tasks
from hpcjobs.core.findings import Finding, Place, Refusal, counted, warning
from hpcjobs.core.variables import UnsetVariable, expand
from hpcjobs.lifecycle.metrics import METRICS_RECORD
from hpcjobs.lifecycle.state import poll
from hpcjobs.report.globs import Globber, Match
from hpcjobs.runs.folder import (
    ATTEMPTS,
    EXIT_STATUS,
    GPU_USE,
    LABELS,
    MANIFEST,
    ORIGIN,
    POINT,
    RECORD,
    STARTED,
    USAGE,
    Run,
    read_record,
)
from hpcjobs.runs.status import JobStatus, RunStatus
from hpcjobs.runs.store import index_folder, run_names
from hpcjobs.runs.tasks import SIGNALLED, Task, read_status_files

METRICS = "metrics.json"

_BOOKKEEPING = (RECORD, METRICS_RECORD, POINT, USAGE, GPU_USE, LABELS, MANIFEST, ORIGIN)
_DAMAGED = (Refusal, LookupError, TypeError, ValueError, AttributeError)
_OWN_FOLDER = "give each job an output folder of its own, such as $HPCJOBS_RUN_DIR"


class _Claim(NamedTuple):
    job: JobStatus
    patterns: list[str]
    matches: list[Match]
    untimely: list[Match]  # Written before the job or after it.


def result_files(status: RunStatus, problems: list[Finding]) -> dict[Path, list[Path]]:
    """By the job's folder, for the jobs whose recipe has `metrics`."""
    globber = Globber()
    try:
        claims = list(_claims(status, globber))
    except _DAMAGED:
        place, fix = Place(str(status.run.path / METRICS_RECORD)), "restore the file, or ask for the right to read it"
        problems.append(warning("bad-metrics", place, "the run's note of its results files cannot be read", fix))
        return {}
    outside = [each.written for claim in claims for each in claim.matches if not _is_in(each, status.run.path)]
    claimants: dict[str, list[tuple[int, Task]]] = {}
    for claim in (*claims, *(_rivals(status.run, min(outside), max(outside), globber) if outside else ())):
        for match in claim.matches:
            claimants.setdefault(match.path, []).append((match.looseness, claim.job.task))
    owners = {path: _closest(each) for path, each in claimants.items()}
    files = {
        claim.job.task.folder: [Path(each.path) for each in claim.matches if _is_alone(claim, owners[each.path])]
        for claim in claims
    }
    problems += _why_none(claims, files, owners, globber)
    return files


def _closest(claimants: list[tuple[int, Task]]) -> list[Task]:
    """A job that names the file's folder comes before one that only searches above it."""
    least = min(looseness for looseness, _ in claimants)
    return [task for looseness, task in claimants if looseness == least]


def _is_alone(claim: _Claim, owners: list[Task]) -> bool:
    return len(owners) == 1 and owners[0] is claim.job.task


def _is_in(match: Match, folder: Path) -> bool:
    return match.path.startswith(f"{folder}/")


def _rivals(run: Run, first: float, last: float, globber: Globber) -> Iterator[_Claim]:
    """The claims of the user's other runs that were going between these times."""

    def may_overlap(task: Task) -> bool:
        start, end = _lifetime(task, is_over=(task.folder / EXIT_STATUS).exists())
        return start <= last and first <= end

    others = []
    for folder in (index_folder() / name for name in run_names() if name != run.id):
        try:
            if _written(folder / METRICS_RECORD) <= last:
                other = Run.open(folder)
                others += [other] * any(map(may_overlap, latest_tasks(other, other.submissions())))
        except Refusal:
            continue
    for status in poll(others).runs:
        try:
            yield from _claims(status, globber)
        except _DAMAGED:
            continue


def _claims(status: RunStatus, globber: Globber) -> Iterator[_Claim]:
    @functools.cache
    def steps(script: str) -> Any:
        record = (status.run.path / script).with_name(METRICS_RECORD)
        return read_record(record)["steps"] if record.exists() else {}

    for job in status.jobs:
        if step := steps(job.task.job.script).get(job.task.job.step):
            variant, values = (0, {}) if job.task.point is None else step["points"][job.task.point]
            if step["variants"][variant]["patterns"]:
                yield _claim(job, *_patterns_and_folders(job.task, step["variants"][variant], values), globber)


def _claim(job: JobStatus, patterns: list[str], folders: list[str], globber: Globber) -> _Claim:
    """A relative pattern is tried from each folder in turn. Those that start with `**` all stop at the same one."""
    task, (start, end) = job.task, _lifetime(job.task, job.is_over)
    own, snapshot = task.folder, task.run.path / "code"
    matches, untimely = {}, []
    anywhere = [pattern for pattern in patterns if pattern.startswith("**")]
    for group in (anywhere, *([pattern] for pattern in patterns if pattern not in anywhere)):
        for folder in folders[:1] if start == math.inf else folders:  # A job that waits has written nothing there.
            found = {}
            for match in (each for pattern in group for each in globber.files(os.path.join(folder, pattern))):
                is_ours = _is_in(match, task.run.path) and os.path.basename(match.path) in _BOOKKEEPING
                if is_ours or _is_in(match, task.run.path / ATTEMPTS):
                    continue
                if _is_in(match, own) and not _is_in(match, snapshot):
                    found[match.path] = match._replace(looseness=-1)
                elif start <= match.written <= end:
                    found[match.path] = match
                else:
                    untimely.append(match)
            matches.update(found)
            if found:
                break
    return _Claim(job, patterns, list(matches.values()), untimely)


def _lifetime(task: Task, is_over: bool) -> tuple[float, float]:
    """By the times of the job's files. Only its last start has one, so an earlier start counts from the submission."""
    files = read_status_files(task.folder)
    is_restarted = files.restarts or task.submission.number > 1
    start = _written(task.run.path / RECORD if is_restarted else task.folder / STARTED)
    if not is_over:
        return start, math.inf
    # A job that is killed may write after its status, or write none.
    marks = [task.folder / EXIT_STATUS, *(task.logs if files.exit_code in (None, SIGNALLED) else ())]
    return start, max(filter(math.isfinite, map(_written, marks)), default=-math.inf)


def _written(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return math.inf


def _patterns_and_folders(task: Task, places: dict[str, Any], swept: dict[str, str]) -> tuple[list[str], list[str]]:
    def known(folder: str) -> dict[str, str]:
        values = {**_job_variables(task, places["name"]), **swept, "PWD": folder, "HPCJOBS_SOURCE_DIR": source}
        for name, text in places["variables"]:
            values[name] = _expanded(text, values)
        return values

    source = glob.escape(task.run.record.submitted_from)
    source = os.path.join(source, _expanded(places["workdir"], known(source)))
    workdir = glob.escape(str(task.run.path / "workdir")) if places["has_snapshot"] else source
    expanded = functools.partial(_expanded, values=known(workdir))

    def below(folders: list[str], texts: list[str]) -> list[str]:
        paths = [path for path in map(expanded, texts) if not path.startswith("*")]
        return [os.path.join(folder, path) for path in paths for folder in folders]

    working = [*below([workdir], places["entered"][::-1]), workdir]
    folders = [glob.escape(str(task.folder)), *below(working, places["outputs"]), *working]
    return list(map(expanded, places["patterns"])), list(dict.fromkeys(folders))


def _job_variables(task: Task, name: str) -> dict[str, str]:
    run, files, is_task = task.run, read_status_files(task.folder), task.array_index is not None
    job_id = files.own_id if is_task else files.job_id
    values: dict[str, object] = {
        "HPCJOBS_RUN_DIR": task.folder,
        "HPCJOBS_STEPS_DIR": run.path / "steps",
        "HPCJOBS_POINT": task.point,
        "SLURM_ARRAY_TASK_ID": task.slurm_index,
    }
    if (files.job_id or "").isdecimal():
        values |= {"SLURM_JOB_ID": job_id, "SLURM_JOBID": job_id, "SLURM_JOB_NAME": name}
        values |= {
            "SLURM_SUBMIT_DIR": run.record.submitted_from,
            "SLURM_ARRAY_JOB_ID": files.job_id if is_task else None,
        }
    return {name: glob.escape(str(value)) for name, value in values.items() if value is not None}


def _expanded(text: str, values: dict[str, str]) -> str:
    """A variable that only the node knew matches any name."""
    try:
        return expand(text, values)
    except UnsetVariable as unset:
        return _expanded(text, {**values, unset.name: "*"})


def _why_none(
    claims: list[_Claim], files: dict[Path, list[Path]], owners: dict[str, list[Task]], globber: Globber
) -> Iterator[Finding]:
    """One finding for each step and cause. A step may inherit `metrics` and have no results."""
    have_some = {claim.job.task.job.step for claim in claims if files[claim.job.task.folder]}
    causes: dict[tuple[str, str], list[tuple[Task, Finding]]] = {}
    for claim in (claim for claim in claims if not files[claim.job.task.folder]):
        task = claim.job.task
        needs_none = (have_some and task.job.step not in have_some) or os.path.exists(task.folder / METRICS)
        if shared := [each for each in claim.matches if any(owner is task for owner in owners[each.path])]:
            finding = _shared(task, shared[0], owners[shared[0].path])
        elif claim.job.state != "COMPLETED" or needs_none:
            continue
        elif claim.untimely:
            finding = _untimely(task, max(claim.untimely, key=lambda match: match.written))
        else:
            finding = _unmatched(task, claim.patterns, globber.given_up)
        causes.setdefault((task.job.step, finding.fix), []).append((task, finding))
    for (task, finding), *others in causes.values():
        more = f" (and {counted(len(others), 'other job')})" if others else ""
        yield finding._replace(message=f"job {task.id}{more} shows no results: {finding.message}")


def _shared(task: Task, match: Match, owners: Iterable[Task]) -> Finding:
    other = next(owner for owner in owners if owner is not task)
    which = f"job {other.id}" if other.run is task.run else f"run {other.run.id}"
    message = f"{which} was running too when this file was written, so it may be from either"
    return warning("no-metrics", Place(match.path), message, f"{_OWN_FOLDER}, or name each job's file in `metrics`")


def _untimely(task: Task, match: Match) -> Finding:
    if match.written < _written(task.folder / STARTED):
        message, fix = "this file is older than the job", "check that the program writes the files that `metrics` names"
    else:
        message, fix = "this file was written after the job had ended", _OWN_FOLDER
    return warning("no-metrics", Place(match.path), message, fix)


def _unmatched(task: Task, patterns: list[str], given_up: list[str]) -> Finding:
    message = f"no file of its own matches {' or '.join(f'`{pattern}`' for pattern in patterns)}"
    fix = "check that the program writes it, and give `metrics` its path from the job's folder or the working folder"
    if given_up:
        message += f"; {given_up[0]} holds too many files for `**` to search them all"
    return warning("no-metrics", Place(str(task.folder)), message, fix)
