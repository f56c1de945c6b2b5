"""Looking at runs, following and cancelling them."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcjobs.api.statuses import Job, Status, public_job, public_status, public_statuses
from hpcjobs.backends import backend_named, latest_tasks
from hpcjobs.core.findings import Finding, Place, Refusal, counted, note, refusal
from hpcjobs.lifecycle import cancel as cancelling
from hpcjobs.lifecycle import follow as following
from hpcjobs.lifecycle.git import repository_of
from hpcjobs.lifecycle.state import Poll, poll
from hpcjobs.runs import folder
from hpcjobs.runs.labels import read_labels, write_labels
from hpcjobs.runs.selection import Selection, read_age, read_states
from hpcjobs.runs.status import RunStatus
from hpcjobs.runs.store import all_runs, find_run, no_such_run

if TYPE_CHECKING:
    from hpcjobs.diagnosis.causes import Cause

_RUNS_THAT_MAY_HAVE_LOST_A_JOB = 100


class Runs(NamedTuple):
    runs: list[Status]
    findings: list[Finding]


class Cancelled(NamedTuple):
    jobs: list[Job]  # None of them had ended.
    before: Status


class Diagnosis(NamedTuple):
    causes: "list[Cause]"  # The root cause comes first.
    status: Status | None  # None for a log file.


class Run:
    """A submitted run. `submit` and `resume` make one."""

    def __init__(
        self, id: str, dir: Path, job_ids: tuple[str, ...], logs: Mapping[str, Path] = {}, is_local: bool = False
    ) -> None:
        self.id, self.dir, self.job_ids, self.logs, self.is_local = id, dir, job_ids, dict(logs), is_local

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def wait(self) -> str:
        """Block until every job has ended, and return the run's state, such as COMPLETED or FAILED."""
        return follow(self).state


RunName = Run | Status | int | str | os.PathLike[str] | None


def status(run: RunName = None) -> Status:
    """`run` is a Run or a Status, a run's id, name or folder, or a job id. Left out, it is the latest run."""
    return public_status(*polled(run))


def list_runs(
    limit: int | None = 50,
    *,
    name: str | None = None,
    state: str | Sequence[str] = (),
    since: str | None = None,
    older_than: str | None = None,
    here: bool = False,
) -> Runs:
    """Latest first. `limit` counts the runs that pass the filters, which are those of the command."""
    selection, damaged = selection_of(name, state, since, older_than, here), list[Finding]()
    candidates = filter(selection.may_hold, all_runs(damaged))
    found = poll(list(islice(candidates, None if selection.needs_states else limit)))
    chosen = public_statuses(list(islice(filter(selection.holds, found.runs), limit)))
    damaged += (finding for each in chosen for finding in each.findings)
    return Runs(chosen, as_warnings([*damaged, *found.problems]))


def selection_of(
    name: str | None, state: str | Sequence[str], since: str | None, older_than: str | None, here: bool
) -> Selection:
    project = (repository_of(Path.cwd()) or Path.cwd()) if here else None
    ages = read_age(since, "--since"), read_age(older_than, "--older-than")
    return Selection(name, project, read_states(state), *ages)


def set_note(run: RunName, note: str | None) -> None:
    """Replace the note that `status` shows."""
    path = opened_run(run)[0].path
    write_labels(path, read_labels(path)._replace(note=note))


def logs(run: RunName = None, *, rank: int | None = None, tail: int | None = None) -> str:
    """All that the run has printed so far, or that one rank has. `tail` keeps the last lines of each log."""
    chunks: list[bytes] = []
    follow(run, rank=rank, tail=tail, wait=False, on_log=lambda _, chunk: chunks.append(chunk))
    return b"".join(chunks).decode(errors="replace")


def follow(
    run: RunName = None,
    *,
    rank: int | None = None,
    tail: int | None = None,
    wait: bool = True,
    latest_only: bool = False,
    on_log: Callable[[Path, bytes], None] | None = None,
    on_status: Callable[[Status], None] = lambda _: None,
) -> Status:
    """Pass on the run's state and its logs piece by piece: until it has ended, or without `wait` as far as they go.

    `latest_only` keeps to what the jobs of the last `resume` print.
    """
    opened, damaged = opened_run(run)
    ranks = max((job.ranks for job in opened.record.jobs), default=1)
    if rank is not None and not 0 <= rank < ranks:
        message = f"the job has {counted(ranks, 'rank')}, so there is no rank {rank}"
        raise refusal("unknown-rank", Place("--rank"), message, f"use a rank from 0 to {ranks - 1}")
    reader = following.LogFollower(on_log or (lambda *_: None), rank, latest_only, tail)
    latest: RunStatus
    public: Status

    def on_poll(found: Poll) -> None:
        nonlocal latest, public
        latest = _narrowed(_only_run(found), run)
        public = public_status(latest, [*damaged, *found.problems])
        on_status(public)

    if wait:
        following.follow(opened, on_poll, lambda _: reader(latest) if on_log else None)
    else:
        on_poll(poll([opened]))
        reader(latest)
    if on_log and not any(path.exists() for job in latest.jobs for path in reader.files(job.task)):
        place = Place(str(opened.path))
        if latest.is_over and not latest_only:
            message = f"the run is {latest.state}, and left no such log"
            raise refusal("no-log", place, message, f"ask `hpcjobs why {opened.id}`")
        message = f"there is no log yet: the run is {latest.state}"
        public.findings.append(note("no-log", place, message, "`hpcjobs logs -f` waits for it"))
    return public


def cancel(run: RunName) -> Cancelled:
    """End the run's jobs for good. Raises `Refusal` if any may still be going."""
    if run is None:
        raise ValueError("cancel needs a run; it does not take the latest by itself")
    before, findings = polled(run)
    return Cancelled([public_job(job) for job in cancelling.cancel(before)], public_status(before, findings))


def why(subject: RunName = None) -> Diagnosis:
    """Why a run failed or still waits, or what went wrong in a log file."""
    from hpcjobs.diagnosis import diagnose
    from hpcjobs.lifecycle.explanation import explained
    from hpcjobs.lifecycle.waiting import placed_elsewhere

    name = _reference(subject)
    if name and os.path.exists(name) and not os.path.isdir(name):
        if not os.access(name, os.R_OK):
            raise refusal("unreadable-file", Place(name), "cannot read the file", "check its permissions")
        return Diagnosis(diagnose([Path(name)]), None)
    if name and not os.path.exists(name) and (os.sep in name or name.endswith((".out", ".err", ".log", ".txt"))):
        raise refusal("unreadable-file", Place(name), "there is no such file", "give a log's path, or a run's id")
    found, findings = polled(subject)
    return Diagnosis(explained(found) + placed_elsewhere(found), public_status(found, findings))


def polled(run: RunName) -> tuple[RunStatus, list[Finding]]:
    (status,), findings = polled_together([run])
    return status, findings


def polled_together(runs: Sequence[RunName]) -> tuple[list[RunStatus], list[Finding]]:
    """With the Slurm calls of one. A run that is named twice comes once, with every job that was named."""
    named: dict[Path, tuple[folder.Run, list[RunName]]] = {}
    findings: list[Finding] = []
    for run in runs:
        opened, damaged = opened_run(run)
        named.setdefault(opened.path, (opened, []))[1].append(run)
        findings += damaged
    found = poll([opened for opened, _ in named.values()])
    if len(found.runs) < len(named):
        raise Refusal(*found.problems)
    statuses = []
    for status, (_, names) in zip(found.runs, named.values(), strict=True):
        jobs = {id(job): job for name in names for job in _narrowed(status, name).jobs}
        statuses.append(status._replace(jobs=list(jobs.values())))
    return statuses, list(dict.fromkeys([*findings, *found.problems]))


def opened_run(run: RunName) -> tuple[folder.Run, list[Finding]]:
    reference, damaged = _reference(run), list[Finding]()
    opened = find_run(reference, damaged)
    if opened is None and reference and reference[0].isdigit():
        poll(list(islice(all_runs([]), _RUNS_THAT_MAY_HAVE_LOST_A_JOB)))  # It records the ids that it finds.
        opened = find_run(reference, [])
    if opened is None:
        raise Refusal(*as_warnings(damaged), *no_such_run(reference).findings)
    return opened, as_warnings(damaged)


def _reference(run: RunName) -> str | None:
    if isinstance(run, Run | Status):
        return str(run.dir)
    return None if run is None else str(run) if isinstance(run, int) else os.fspath(run)


def _only_run(found: Poll) -> RunStatus:
    if not found.runs:
        raise Refusal(*found.problems)
    return found.runs[0]


def _narrowed(status: RunStatus, run: RunName) -> RunStatus:
    """An array task's id, such as `123_4`, narrows the run to that task or pack, and `123_4:56` to a packed point."""
    reference = _reference(run)
    job_id, _, index = (reference or "").partition("_")
    submissions = status.run.submissions() if index else []
    named = [one for one in submissions if any(each.id == job_id for each in one.queued)]
    if not named:
        return status
    folders = {task.folder for task in latest_tasks(status.run, named) if reference in (task.id, task.job_id)}
    jobs = [job for job in status.jobs if job.task.folder in folders]
    if not jobs:
        raise no_such_run(reference)
    return status._replace(jobs=jobs)


def as_warnings(findings: list[Finding]) -> list[Finding]:
    """A damaged run hides no other."""
    return [finding._replace(severity="warning") for finding in findings]


def submitted_run(run: folder.Run, submission: folder.Submission) -> Run:
    ids = tuple(queued.id or "" for queued in submission.queued)
    logs = {task.id or "": task.logs[0] for task in latest_tasks(run, [submission])}
    return Run(run.id, run.path, ids, logs, backend_named(submission.backend).runs_here)
