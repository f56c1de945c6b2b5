"""The state of a run and its jobs, as the API gives it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.findings import Finding
from hpcjobs.lifecycle.briefs import brief_causes
from hpcjobs.runs.attempts import Attempt, attempts_of
from hpcjobs.runs.labels import latest_labels
from hpcjobs.runs.retries import retries_of
from hpcjobs.runs.silence import seconds_since_output
from hpcjobs.runs.status import JobStatus, RunStatus


class Job(NamedTuple):
    """A job, or one task of an array. `ended` is None where that is not known."""

    id: str | None
    state: str
    exit_code: int | None
    restarts: int
    reason: str | None
    step: str | None
    point: int | None
    log: Path
    dir: Path
    ended: bool | None
    cause: str | None = None  # Of a failure, in a few words.
    seconds: int | None = None  # Of its last start.
    nodes: int | None = None  # As many as it asked for.
    node_list: str | None = None  # While it runs on Slurm, such as `gpu[1-2]`.
    seconds_since_output: int | None = None  # While it runs.
    retries: int = 0  # Those of `retry`, since the last `resume`.
    retry_notes: tuple[str, ...] = ()  # A line for each, and why there was no other.


class Status(NamedTuple):
    run: str
    name: str
    dir: Path
    state: str
    jobs: list[Job]
    code: dict[str, Any] | None  # `source`, `commit`, `dirty` and `snapshot`; with a snapshot, `files` too.
    findings: list[Finding]
    overrides: Mapping[str, str] = {}  # What was given with `--set`, with secrets hidden.
    note: str | None = None
    attempts: Sequence[Attempt] = ()  # Not in a list of runs.

    def as_json(self) -> dict[str, Any]:
        jobs = [{**job._asdict(), "log": str(job.log), "dir": str(job.dir)} for job in self.jobs]
        for job in jobs:
            del job["ended"]
            job["retry_notes"] = list(job["retry_notes"])
        run = {"run": self.run, "name": self.name, "dir": str(self.dir), "state": self.state}
        attempts = {"attempts": [each.as_json() for each in self.attempts]} if self.attempts else {}
        return {**run, "jobs": jobs, "code": self.code, "set": dict(self.overrides), "note": self.note, **attempts}


def public_status(status: RunStatus, findings: list[Finding]) -> Status:
    return _status(status, brief_causes([status])[0], findings)._replace(attempts=attempts_of(status.run))


def public_statuses(statuses: list[RunStatus]) -> list[Status]:
    """For a list of runs."""
    return [_status(*each, []) for each in zip(statuses, brief_causes(statuses), strict=True)]


def _status(status: RunStatus, causes: dict[str | None, str], findings: list[Finding]) -> Status:
    run, jobs = status.run, [public_job(job, causes.get(job.task.id)) for job in status.jobs]
    damaged: list[Finding] = []
    labels = latest_labels(run, damaged)
    return Status(run.id, run.record.name, run.path, status.state, jobs, run.record.code, findings + damaged, *labels)


def public_job(job: JobStatus, cause: str | None = None) -> Job:
    task, ended = job.task, None if job.doubt else job.is_over
    outcome = (job.state, job.exit_code, job.restarts, job.reason or None)
    seconds, nodes = job.seconds, str(task.job.directives.get("nodes"))
    size = None if seconds is None else round(seconds), int(nodes) if nodes.isdecimal() else None, job.node_list or None
    place = task.job.step or None, task.point, task.logs[0], task.folder
    return Job(task.id, *outcome, *place, ended, cause, *size, seconds_since_output(job), *retries_of(job))
