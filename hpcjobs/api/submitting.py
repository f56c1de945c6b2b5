"""Submitting a recipe."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

from hpcjobs.api.placing import look_for_sooner, placed
from hpcjobs.api.recipes import Notify, Recipe, Source, loaded, stop_on_errors
from hpcjobs.api.runs import Run, submitted_run
from hpcjobs.backends import BACKENDS, backend_named
from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.whereabouts import sees_files_of
from hpcjobs.core.findings import Finding, Place, Refusal, counted, error, raise_errors
from hpcjobs.lifecycle.submit import findings_before_submitting, submit_plan
from hpcjobs.planning.inputs import with_current_builds
from hpcjobs.planning.plan import Plan, make_plan
from hpcjobs.render.script import render_scripts

BackendName = Literal["sbatch", "submitit", "local"]


def submit(
    recipe: Recipe | Source,
    *,
    backend: BackendName = "sbatch",
    check: bool = True,
    strict: bool = False,
    soonest: bool | None = None,
    note: str | None = None,
    notify: Notify = None,
) -> Run:
    """Check the recipe, make its run folder and submit it. Without `notify`, warnings go to Python's `warnings`.

    With `strict`, a warning stops it as an error does. `status` shows the `note`. `soonest` takes the placement that
    starts first; None leaves that to the user's config.
    """
    check_backend(backend)
    hears_notes, notify = notify is not None, notify or warn
    recipe = placed(loaded(recipe), backend, soonest, notify, check=check)
    plan = checked_plan(recipe, backend, notify, check=check, strict=strict)
    report = _stopping_at_the_snapshot(notify) if strict else notify
    sooner = look_for_sooner(recipe, backend) if hears_notes else None
    run = submitted_run(*submit_plan(recipe._inputs, plan, backend, report, note))
    if sooner:
        notify(sooner.as_note(run.id))
    return run


def dry_run(
    recipe: Recipe | Source,
    *,
    backend: BackendName = "sbatch",
    check: bool = True,
    strict: bool = False,
    soonest: bool | None = None,
    notify: Notify = None,
) -> dict[str, str]:
    """The checks of `submit`, and the scripts that it would submit, by file name. Nothing is written."""
    check_backend(backend)
    recipe = placed(loaded(recipe), backend, soonest, notify, check=check, sync=False)
    return render_scripts(checked_plan(recipe, backend, notify, check=check, strict=strict, dry_run=True))


def shell(recipe: Recipe | Source, *, forward: Sequence[int | str] = (), notify: Notify = None) -> int:
    """Run a shell with the recipe's resources on this process's own input and output, and return its exit status.

    Each of `forward`, such as `8888` or `"9000:8888"`, makes a port of this machine lead to one of the node.
    """
    from hpcjobs.lifecycle.interactive import plan_shell
    from hpcjobs.remote.ports import read_forward
    from hpcjobs.remote.terminal import open_shell

    forwards = [read_forward(each) for each in forward]
    inputs, is_terminal = loaded(recipe)._inputs, sys.stdin.isatty()
    plan = plan_shell(inputs, is_terminal)
    stop_on_errors(check_plan(plan, os.environ, see_files=True), notify)
    doubts: list[Finding] = []
    _synced(plan, notify, doubts)
    stop_on_errors(doubts, notify)
    return open_shell(plan.jobs[0], inputs.loaded.config.runs_dir, is_terminal, forwards, notify or warn)


def checked_plan(
    recipe: Recipe,
    backend: str,
    notify: Notify,
    *,
    check: bool = True,
    strict: bool = False,
    dry_run: bool = False,
    sync: bool = True,
) -> Plan:
    """The plan, once all that comes before a submission has passed: the checks, the sync and preflight."""
    check_backend(backend)
    runner, inputs, plan = backend_named(backend), recipe._inputs, recipe._plan(on_slurm=True)
    findings = findings_before_submitting(inputs, plan, runner, check, dry_run)
    # A sync may replace the torch that these two are about.
    is_locked = sync and any(job.recipe.uv or job.recipe.pixi for job in plan.jobs)
    raise_errors(each for each in findings if not (is_locked and each.rule in ("torch-no-kernels", "driver-too-old")))
    from_sync: list[Finding] = []
    if sync and not dry_run and _synced(plan, notify, from_sync):
        inputs = with_current_builds(inputs, os.environ)
        plan = make_plan(inputs)
        findings = raise_errors(findings_before_submitting(inputs, plan, runner, check, dry_run))
    findings += from_sync
    if check and (sees_files_of(inputs.cluster) or (runner.runs_here and not dry_run)):
        from hpcjobs.checks.preflight.run import SUBMIT_SECONDS, Occasion, with_preflight

        findings = with_preflight(plan, findings, Occasion(SUBMIT_SECONDS, runner.runs_here, is_synced=not dry_run))
    stop_on_errors(_with_verdict(findings, strict), notify)
    return plan


def _synced(plan: Plan, notify: Notify, doubts: list[Finding]) -> bool:
    """Whether there was an environment to sync. Notes are passed on at once, as they say what takes so long."""
    if not any(job.recipe.uv or job.recipe.pixi for job in plan.jobs):
        return False
    from hpcjobs.lifecycle.sync import sync_environments

    return sync_environments(
        plan, lambda each: notify(each) if notify and each.severity == "note" else doubts.append(each)
    )


def _stopping_at_the_snapshot(notify: Callable[[Finding], None]) -> Callable[[Finding], None]:
    """Its warning is the only one that comes after the checks and before anything is queued."""

    def report(finding: Finding) -> None:
        if finding.rule == "not-in-snapshot":
            raise Refusal(*_with_verdict([finding], strict=True))
        notify(finding)

    return report


def _with_verdict(findings: list[Finding], strict: bool) -> list[Finding]:
    doubts = [finding for finding in findings if finding.severity == "warning"]
    if not (strict and doubts) or any(finding.severity == "error" for finding in findings):
        return findings
    message = f"nothing was submitted, because of {counted(len(doubts), 'warning')}"
    fix = f"fix what is named, or accept it in the recipe with `ignore: [{doubts[0].rule}]`"
    return [*findings, error("strict", Place("--strict"), message, fix)]


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend {backend!r} is none of {', '.join(BACKENDS)}")


def warn(finding: Finding) -> None:
    if finding.severity == "warning":
        warnings.warn(str(finding), stacklevel=4)
