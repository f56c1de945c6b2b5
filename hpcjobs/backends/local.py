"""The scripts run on this machine, under one background process that stands in for Slurm."""

import functools
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hpcjobs.backends import Backend, Report
from hpcjobs.backends.recording import mark_cancelled, not_cancelled, record_id, uninterrupted
from hpcjobs.core.findings import Finding, Refusal, error, warning
from hpcjobs.runs.folder import USAGE, Run, Submission, read_record
from hpcjobs.runs.packs import point_status
from hpcjobs.runs.processes import processes_of
from hpcjobs.runs.status import SETTLING_SECONDS, UNANSWERED, UNKNOWN, Doubt, JobStatus, RunStatus, StoredRun, not_known
from hpcjobs.runs.tasks import Task, read_status_files
from hpcjobs.slurm.accounting import Usage
from hpcjobs.slurm.environment import without_leaks

if TYPE_CHECKING:
    from hpcjobs.planning.plan import Plan

QUEUE_MODULE = "hpcjobs.backends.local_queue"


class LocalBackend(Backend):
    scheduler = "local"
    runs_here = True
    ignored_rules = ("no-profile", "no-time", "time-required", "few-cpus", "account-required")

    def check(self, plan: "Plan", environ: Mapping[str, str]) -> Iterator[Finding]:
        for job in plan.jobs:
            origins = job.recipe.origins
            if job.request.nodes > 1:
                message = f"the local backend has one node, and the job asks for {job.request.nodes}"
                yield error("not-local", origins.place("nodes"), message, "add `--set nodes=1`")
            if job.recipe.retry and "retry-unavailable" not in job.recipe.ignore:
                message = "the local backend does not retry a job"
                yield warning("retry-unavailable", origins.place("retry"), message, "after a fault, run `resume`")
            if job.container and job.container.runtime == "pyxis":
                place = origins.place("container.runtime", "container")
                message = "Pyxis is part of Slurm, so the local backend cannot use it"
                yield error("not-local", place, message, "use `runtime: apptainer`")
            if (
                job.pack
                and job.pack.shape.parallel > 1
                and 0 < (gpus := _gpus_here(environ)) < job.pack.request.gpus.count
            ):
                message = f"a pack needs {job.pack.request.gpus.count} GPUs at once, and this machine shows {gpus}"
                fix = f"add `--set pack.parallel={max(gpus // job.request.gpus.count, 1)}`"
                yield error("not-local", origins.place("pack.parallel", "pack"), message, fix)

    def start(self, run: Run, submission: Submission, report: Report) -> None:
        with uninterrupted():
            _start_queue(run, submission)
            record_id(run, submission, submission.queued[0], report)

    def poll(self, runs: list[StoredRun]) -> list[JobStatus]:
        processes = functools.cache(processes_of)
        return [
            not_known(task, each.submitting[task.submission.number])
            if task.id is None and task.submission.number in each.submitting
            else _status(task, processes)
            for each in runs
            for task in each.tasks
        ]

    def cancel(self, status: RunStatus, jobs: list[JobStatus]) -> list[Finding]:
        """A queue needs no more than the marks, also on another host. Without them it can only be ended as a whole."""
        here = [job.task for job in jobs if job.is_alive]
        if unmarked := [job.task for job in jobs if not mark_cancelled(job.task)]:
            is_whole = len(status.jobs) > 1 or unmarked[0].array_index is None
            if not (here and is_whole and _end_queues(status)):
                fix = "make it writable, and cancel again"
                return [not_cancelled(status.run, "the run's folder cannot be written to", fix)]
        while here:
            time.sleep(0.1)
            processes = functools.cache(processes_of)
            here = [task for task in here if _status(task, processes).is_alive]
        return []

    def usage(self, tasks: list[Task]) -> list[Usage | None]:
        return [_usage(task) for task in tasks]

    def log_fields(self, task: Task) -> dict[str, str]:
        name = f"{task.run.id}.{task.queued.job}"
        own = name if task.array_index is None else f"{name}_{task.slurm_index}"
        return {"A": name, "j": own, "J": own, "N": task.submission.host}


BACKEND = LocalBackend()


def _gpus_here(environ: Mapping[str, str]) -> int:
    listed = environ.get("CUDA_VISIBLE_DEVICES")
    return len(listed.split(",") if listed else list(Path("/dev").glob("nvidia[0-9]*")))


def _start_queue(run: Run, submission: Submission) -> None:
    # -I, so that nothing in the user's folder or PYTHONPATH can stand in for this hpcjobs.
    program = f"import sys; sys.path[:] = {sys.path!r}; import {QUEUE_MODULE} as queue; queue.main()"
    with (run.path / "submissions" / f"{submission.number}.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", program, f"{run.path}/", str(submission.number)],
            cwd=Path(run.record.submitted_from),
            env=without_leaks(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    process.returncode = 0  # It is not waited for: the outcomes are read from the folders.
    for position, queued in enumerate(submission.queued):
        queued.id = f"local-{process.pid}" + f".{position}" * (len(submission.queued) > 1)


def _status(task: Task, processes: Callable[[Path], dict[int, str]]) -> JobStatus:
    """Its queue may end between two looks, so the processes were listed before the status files are read."""
    is_here = task.submission.host == socket.gethostname()
    is_alive = is_here and any(QUEUE_MODULE in line for line in processes(task.run.path).values())
    if task.job.pack:
        return point_status(JobStatus(task, "RUNNING") if is_alive else _without_queue(task), {})
    files = read_status_files(task.folder)
    if files.exit_code is not None and not (is_alive and not (task.folder / USAGE).exists()):
        state = "COMPLETED" if files.exit_code == 0 else "CANCELLED" if files.was_cancelled else "FAILED"
        return JobStatus(task, state, files.exit_code)
    if files.was_cancelled and not (is_alive and files.job_id):
        return JobStatus(task, "CANCELLED")
    if is_alive:
        return JobStatus(task, "RUNNING" if files.job_id else "PENDING")
    return _without_queue(task)


def _without_queue(task: Task) -> JobStatus:
    submission = task.submission
    if submission.host != socket.gethostname():
        return not_known(task, Doubt(f"it runs on {submission.host}", f"run this command on {submission.host}"))
    if submission.user != os.getuid():
        return not_known(task, Doubt("it is another user's process, which may be hidden", "ask that user"))
    if task.id is None and time.time() - submission.time < SETTLING_SECONDS:
        return not_known(task, UNANSWERED)
    return JobStatus(task, UNKNOWN, reason="its process is gone, and left no exit status")


def _end_queues(status: RunStatus) -> bool:
    try:
        for pid in (pid for pid, line in processes_of(status.run.path).items() if QUEUE_MODULE in line):
            os.kill(pid, signal.SIGTERM)
    except OSError as problem:
        return isinstance(problem, ProcessLookupError)
    return True


def _usage(task: Task) -> Usage | None:
    try:
        own = read_record(task.folder / USAGE)
        return Usage(
            own["seconds"], cpus=own["cpus"], cpu_seconds=own["cpu_seconds"], memory_used=own["largest_process_bytes"]
        )
    except (Refusal, KeyError):
        return None
