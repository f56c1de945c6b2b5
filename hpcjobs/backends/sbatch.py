"""Jobs in Slurm. The script goes to sbatch as it is; if no id comes back, the job is looked for and never repeated."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcjobs.backends import Backend, NotQueuedError, Report, latest_tasks
from hpcjobs.backends.recording import mark_cancelled, not_cancelled, record_id, uninterrupted
from hpcjobs.backends.slurm_state import find_lost_job, poll_slurm
from hpcjobs.backends.slurm_view import SlurmView
from hpcjobs.core.findings import Finding, Place, counted, note, refusal
from hpcjobs.runs.attempts import id_in_log_names
from hpcjobs.runs.folder import CANCELLED, Queued, Run, Submission
from hpcjobs.runs.packs import pack_arguments, pack_options, packs_to_cancel, slurm_jobs
from hpcjobs.runs.status import SETTLING_SECONDS, JobStatus, RunStatus, StoredRun
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm.accounting import Usage, accounted_usage
from hpcjobs.slurm.client import Accepted, SlurmError, cancel_jobs, controller_here, may_have_been_done, sbatch
from hpcjobs.slurm.environment import cluster_name, dropped_settings
from hpcjobs.slurm.options import Directives, as_arguments
from hpcjobs.slurm.values import as_pattern, format_array, throttled

if TYPE_CHECKING:
    from hpcjobs.planning.arrays import Dependencies
    from hpcjobs.planning.plan import Plan

_SEARCH_SECONDS = 120


class SubmitRequest(NamedTuple):
    """A script, and what belongs to this one submission of it."""

    script: Path
    run_dir: Path
    submit_dir: Path
    header: Directives
    overrides: Directives  # These beat the header: the log's path, the array's tasks, and what it waits for.
    scratch: Path  # For the backend's own files.
    pack_arguments: list[str]

    @property
    def arguments(self) -> list[str]:
        return [f"--run-dir={self.run_dir}", *self.pack_arguments]


class SlurmBackend(Backend):
    scheduler = "sbatch"

    def check(self, plan: "Plan", environ: Mapping[str, str]) -> Iterator[Finding]:
        if dropped := dropped_settings(environ):
            message = f"{', '.join(dropped)} would override the recipe, and will not be passed on"
            fix = "put what you need in the recipe or config"
            yield note("environment-ignored", Place("environment"), message, fix)

    def identify(self, submission: Submission) -> None:
        submission.slurm_cluster, submission.controller = cluster_name(), controller_here()

    def start(self, run: Run, submission: Submission, report: Report) -> None:
        from hpcjobs.planning.arrays import dependencies_of  # Polling needs no planner.

        queue = submission.queued
        sizes = [slurm_jobs(run, each) for each in queue]
        order = dependencies_of([run.record.jobs[each.job] for each in queue], sizes)
        trial = Run.open(Path(submission.trial)).submissions()[0].queued if submission.trial else []
        retried = [queued for queued in queue if run.record.jobs[queued.job].retries]
        if retried:
            from hpcjobs.backends import retrying

            retrying.prepare(run, report)
        for queued, waits in zip(queue, order, strict=True):
            request = _request(run, submission, queued, waits, trial)
            try:
                with uninterrupted():
                    queued.id, queued.cluster, remarks = self.queue(request)
                    record_id(run, submission, queued, report)
            except SlurmError as problem:
                if not may_have_been_done(problem):
                    raise NotQueuedError(str(problem), run.record.jobs[queued.job].step) from None
                message = f"no answer came, so the job is being looked for: {problem}"
                report(note("lost-reply", Place(str(request.script)), message, "wait"))
                _search(run, submission, queued, problem)
                record_id(run, submission, queued, report)
            else:
                if remarks:
                    report(note("site-remark", Place("sbatch"), remarks, ""))
        if retried:
            retrying.check_site(run, retried[0], report)

    def queue(self, request: SubmitRequest) -> Accepted:
        return sbatch(as_arguments(request.overrides), request.script, request.arguments, request.submit_dir)

    def poll(self, runs: list[StoredRun]) -> list[JobStatus]:
        return poll_slurm(runs)

    def cancel(self, status: RunStatus, jobs: list[JobStatus]) -> list[Finding]:
        view, batches = SlurmView(), dict[str | None, list[JobStatus]]()
        for job in (job for job in jobs if job.is_alive):
            batches.setdefault(view.route(job.task), []).append(job)
        problems = [problem for route, batch in batches.items() if (problem := _scancel(status, batch, route))]
        # Their ids may be those of other jobs by now.
        if doubts := [job.doubt for job in jobs if job.doubt]:
            others = "; the other jobs were" if batches and not problems else ""
            message = f"{counted(len(doubts), 'job')} could not be cancelled: {doubts[0].reason}{others}"
            problems.append(not_cancelled(status.run, message, doubts[0].fix))
        return problems

    def usage(self, tasks: list[Task]) -> list[Usage | None]:
        # Accounting knows a pack, and not its points.
        found = iter(SlurmView().accounted([task for task in tasks if not task.job.pack], accounted_usage))
        return [None if task.job.pack else next(found) for task in tasks]

    def log_fields(self, task: Task) -> dict[str, str]:
        fields = dict.fromkeys("AjJ" if task.array_index is None else "A", task.queued.id) if task.queued.id else {}
        return fields | dict.fromkeys("jJ", own) if (own := id_in_log_names(task)) else fields


BACKEND = SlurmBackend()


def _request(
    run: Run, submission: Submission, queued: Queued, waits: "Dependencies", trial: list[Queued]
) -> SubmitRequest:
    job = run.record.jobs[queued.job]
    overrides: Directives = {"output": os.path.join(as_pattern(str(run.path)), job.log)}
    if submission.number > 1 and "open-mode" not in job.directives:
        overrides["open-mode"] = "append"  # Or Slurm wipes the log of the attempts before.
    if queued.tasks is not None:
        overrides |= pack_options(run, queued)
        indices = str(overrides.get("array") or format_array(queued.tasks))
        _, percent, own_throttle = str(job.directives["array"]).partition("%")
        overrides["array"] = throttled(indices + percent + own_throttle, waits.throttle)
    conditions = [waits.dependency([each.id or "" for each in submission.queued])]
    if dependency := ",".join(filter(None, [*conditions, *(f"afterok:{each.id}" for each in trial)])):
        own = job.directives.get("dependency")
        overrides["dependency"] = f"{own},{dependency}" if own else dependency
        overrides["kill-on-invalid-dep"] = "yes"  # Or what waits for a failed step would wait for ever.
    named, taken = str(job.directives.get("clusters", "")).split(","), (trial or submission.queued)[0].cluster
    if (
        taken
        and (taken in named or "all" in named)
        and (trial or any(each.after or each.max_parallel for each in run.record.jobs))
    ):
        overrides["clusters"] = taken  # A job can wait only for jobs of its own cluster.
    scratch = run.path / "submitit" / str(queued.job)
    folders, arguments = (run.path, Path(run.record.submitted_from)), pack_arguments(run, submission, queued)
    return SubmitRequest(run.path / job.script, *folders, job.directives, overrides, scratch, arguments)


def _search(run: Run, submission: Submission, queued: Queued, problem: SlurmError) -> None:
    tasks = [task for task in latest_tasks(run, [submission]) if task.queued is queued]
    deadline, pause = time.monotonic() + _SEARCH_SECONDS, 1.0
    while time.monotonic() < deadline:
        view = SlurmView()
        if find_lost_job(tasks, run.submissions(), view, is_final=True):
            return
        if not view.doubt(tasks[0]):
            deadline = min(deadline, time.monotonic() + SETTLING_SECONDS)
        time.sleep(pause)
        pause = min(pause * 2, 5)
    fix = f"`hpcjobs status {run.id}` finds the job if it exists; if it does not, `hpcjobs resume {run.id}` submits it"
    raise refusal("submission-unanswered", Place(str(run.path)), f"no job has shown up for this run: {problem}", fix)


def _scancel(status: RunStatus, jobs: list[JobStatus], route: str | None) -> Finding | None:
    # The mark comes first, or a script that is about to requeue itself would revive the job.
    marked = [job for job in jobs if mark_cancelled(job.task)]
    alone = [job.task for job in jobs if not job.task.job.pack]
    ids = {(task.queued.id if len(status.jobs) > 1 else task.id) or "" for task in alone} | packs_to_cancel(jobs)
    if not ids:
        message, fix = "the run's folder cannot be written to", "make it writable, and cancel again"
        return None if marked else not_cancelled(status.run, message, fix)
    try:
        cancel_jobs(ids, route)
    except SlurmError as problem:
        named = f"job {', '.join(sorted(ids))}"
        if may_have_been_done(problem):
            message = f"Slurm did not answer, so it is not known whether {named} has been cancelled: {problem}"
            return not_cancelled(
                status.run, message, f"see `hpcjobs status {status.run.id}`, and cancel again if need be"
            )
        after = poll_slurm([_as_stored(status.run, jobs)])
        left = {job.task.folder for job in after if not job.is_over and job.state != "COMPLETING"}
        for job in (job for job in marked if job.task.folder in left):
            with contextlib.suppress(OSError):
                (job.task.folder / CANCELLED).unlink()
        is_own = all(job.task.submission.user == os.getuid() for job in jobs)
        fix = "try again later" if is_own else "ask the user who submitted it"
        return not_cancelled(status.run, f"Slurm refused to cancel {named}: {problem}", fix) if left else None
    return None


def _as_stored(run: Run, jobs: list[JobStatus]) -> StoredRun:
    """Without submissions, so that nothing is written."""
    return StoredRun(run, [], [job.task for job in jobs], {}, {job.task.submission.number: {} for job in jobs})
