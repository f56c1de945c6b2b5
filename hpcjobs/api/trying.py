"""Trying a recipe: the real job, small and short."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hpcjobs.api.placing import placed
from hpcjobs.api.recipes import Notify, Recipe, Source, loaded
from hpcjobs.api.runs import Run, cancel, follow, polled, submitted_run, why
from hpcjobs.api.statuses import Status
from hpcjobs.api.submitting import BackendName, checked_plan
from hpcjobs.backends import backend_named
from hpcjobs.core.findings import Finding, Place, Refusal, counted, note, refusal, warning
from hpcjobs.core.units import divide_up, slurm_memory
from hpcjobs.diagnosis import Cause, diagnose
from hpcjobs.lifecycle.trial import MOST_SECONDS, USUAL_SECONDS
from hpcjobs.lifecycle.trial.results import Observed, observed
from hpcjobs.lifecycle.trial.start import cancelled_on_error, plan_trial, start
from hpcjobs.planning.job import Job
from hpcjobs.report.usage import usage_of
from hpcjobs.runs.status import UNKNOWN, JobStatus

_NEARLY_FULL = 0.9


class Tried(NamedTuple):
    """One job of a trial. Memory is in bytes, for one node."""

    step: str | None
    point: int | None
    outcome: str
    nodes: int
    partition: str | None
    memory_used: int | None
    memory_asked: int | None  # By the real job.
    gpu_memory_used: int | None
    restarted: bool | None  # None unless it was given the warning of `requeue`.
    checkpoint: Path | None


class Trial(NamedTuple):
    verdict: Literal["passed", "failed"]
    run: Run
    causes: list[Cause]
    jobs: list[Tried]
    findings: list[Finding]
    submitted: Run | None  # The real run.

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "run": self.run.id,
            "dir": str(self.run.dir),
            "causes": [cause._asdict() for cause in self.causes],
            "jobs": [{**job._asdict(), "checkpoint": job.checkpoint and str(job.checkpoint)} for job in self.jobs],
            "findings": [finding.as_json() for finding in self.findings],
        }


def try_recipe(
    recipe: Recipe | Source,
    *,
    seconds: int = USUAL_SECONDS,
    submit: bool = False,
    backend: BackendName = "sbatch",
    check: bool = True,
    strict: bool = False,
    soonest: bool | None = None,
    notify: Notify = None,
    on_queued: Callable[[Run, Run | None], None] = lambda *_: None,
    on_log: Callable[[Path, bytes], None] | None = None,
    on_status: Callable[[Status], None] = lambda _: None,
) -> Trial:
    """Run the job on at most two nodes until it has made progress for `seconds`, and return the verdict.

    `submit` queues the real run too, which starts only if the trial passes. An exception, such as that of Ctrl-C,
    cancels both.
    """
    if not 0 < seconds <= MOST_SECONDS:
        raise ValueError(f"seconds must be from 1 to {MOST_SECONDS}, not {seconds}")
    recipe, notify = loaded(recipe), notify or (lambda _: None)
    if backend_named(backend).runs_here:
        fix = "leave out `--backend`; to run the job on this machine, submit it without a trial"
        raise refusal("trial", Place("--backend"), f"a trial needs Slurm, which the {backend} backend lacks", fix)
    recipe = placed(recipe, backend, soonest, notify, check=check) if submit else recipe
    plan = checked_plan(recipe, backend, notify, check=check, strict=strict)
    trial = plan_trial(plan, seconds, check, notify)
    started = start(recipe._inputs, trial, plan if submit else None, backend, notify)
    with cancelled_on_error([each[0] for each in started if each], notify):
        run, real = submitted_run(*started.trial), started.real and submitted_run(*started.real)
        on_queued(run, real)
        state = follow(run, latest_only=True, on_log=on_log, on_status=on_status).state
    if real and state not in ("COMPLETED", UNKNOWN):
        with contextlib.suppress(Refusal):  # Slurm removes it too, when it next looks at the dependency.
            cancel(real)
    statuses, jobs, findings = polled(run)[0].jobs, [], list[Finding]()
    for status, usage, small, whole in zip(statuses, usage_of(statuses), trial.plan.jobs, trial.real, strict=True):
        seen, mib = observed(status.task), whole.choice.chosen.share.held_memory
        job = Tried(
            step=small.step or None,
            point=status.task.point,
            outcome=_outcome(status, seen),
            nodes=small.request.nodes,
            partition=str(small.directives.get("partition", "")) or None,
            memory_used=seen.memory_used or usage.memory_used,
            memory_asked=mib * 1024**2 if mib else seen.memory_given or usage.memory_asked,
            gpu_memory_used=usage.gpu_memory_used,
            restarted=status.restarts > 0 if seen.was_warned else None,
            checkpoint=seen.checkpoint,
        )
        jobs.append(job)
        findings += _remarks(job, seen, whole)
        if job.outcome == "finished" and whole.recipe.exact:  # It has no `set -e`, so its last command decides.
            findings += map(_survived, diagnose(status.task.logs)[:1])
    if state == "COMPLETED":
        return Trial("passed", run, [], jobs, findings, real)
    return Trial("failed", run, why(run).causes, jobs, findings, real)


def _outcome(status: JobStatus, seen: Observed) -> str:
    if status.state == "COMPLETED":
        return seen.outcome or "finished"
    was_started = (status.task.folder / "trial").exists()
    return "failed" if was_started or not status.task.job.after else "skipped"


def _survived(cause: Cause) -> Finding:
    message = f"the job ended with status 0, but its log shows an error: {cause.evidence}"
    return warning("trial", Place(cause.file or "log", cause.line), message, cause.fix)


def _remarks(job: Tried, seen: Observed, real: Job) -> Iterator[Finding]:
    origins = real.recipe.origins
    if job.outcome == "failed" and job.nodes < real.request.nodes:
        message = f"the trial had {job.nodes} of the job's {real.request.nodes} nodes"
        fix = "if the program is told the number of nodes, give it $HPCJOBS_NODES"
        yield note("trial", origins.place("nodes"), message, fix)
    if job.outcome == "busy":
        message = "the program kept a CPU or a disk busy, but showed no progress; a hang in NCCL looks the same"
        yield warning("trial", origins.file, message, "let it print now and then, or raise `--seconds`")
    if job.memory_used and job.memory_asked and job.memory_used > _NEARLY_FULL * job.memory_asked:
        enough = slurm_memory(divide_up(job.memory_used * 3 // 2, 1024**3) * 1024)
        message = f"the trial used {job.memory_used / job.memory_asked:.0%} of the memory that the job asks for"
        yield warning("trial", origins.place("memory"), message, f"write `memory: {enough}`")
    if seen.was_warned and not seen.checkpoint and (job.restarted or job.outcome != "finished"):
        message = "no checkpoint was found after the warning, so a restart may begin again from nothing"
        signal = real.recipe.requeue and real.recipe.requeue.signal
        when = f"on SIG{signal}" if signal else "when $HPCJOBS_STOP_FILE appears"
        fix = f"let the program save under $HPCJOBS_RUN_DIR {when}; if saving is slow, raise `--seconds`"
        yield warning("trial", origins.place("requeue"), message, fix)
    elif seen.checkpoint and not seen.is_saved_on_warning:
        message = "the checkpoint is from before the warning, so a restart loses the work since then"
        yield note("trial", origins.place("requeue"), message, "")
    if files := seen.changed_elsewhere:
        named = ", ".join(map(str, files[:3])) + (", ..." if files[3:] else "")
        message = f"{counted(len(files), 'file')} outside the run's folder changed during the trial: {named}"
        yield note("trial", origins.file, message, "")
