"""What a change must leave as it is: the run's steps and points, and the folder that they work in."""

import re
from collections.abc import Collection, Iterator, Sequence

from hpcjobs.core.findings import Finding, Place, Refusal, counted, refusal, warning
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.plan import Plan
from hpcjobs.runs.folder import Run
from hpcjobs.runs.settings import leaves, overrides_in
from hpcjobs.slurm.values import array_indices
from hpcjobs.spec.steps import Step
from hpcjobs.spec.tree import Mapping

_LIMITS = ("memory", "time")  # A point stays the same point with more of these.


def require_same_jobs(run: Run, before: Inputs, after: Inputs, plan: Plan) -> None:
    old, new = ({step.name: step for step in each.loaded.steps} for each in (before, after))
    if old.keys() != new.keys():
        names = ", ".join(f"`{name}`" for name in sorted(old.keys() ^ new.keys()) if name)
        raise _refusal(run, f"this would change the run's steps: {names}")
    for name, step in new.items():
        if _points(old[name]) != _points(step):
            sizes = [len(each.points or ()) for each in (old[name], step)]
            what = f"would make {counted(sizes[1] or 1, 'point')} of {sizes[0] or 1}" if sizes[0] != sizes[1] else ""
            raise _refusal(run, f"this {what or 'would change the values of the points'}{_in(name)}")
    arrays = {job.step: _indices(job.directives.get("array")) for job in run.record.jobs if not job.points}
    for script in (script for script in plan.scripts if not script.points):
        if _indices(script.directives.get("array")) != arrays[script.step]:
            raise _refusal(run, f"this would change the tasks of the job array{_in(script.step)}")


def _points(step: Step) -> list[dict[str, object]]:
    return [{key: each.values[key] for key in each.values.keys() - _LIMITS} for each in step.points or ()]


def sweeps_without_limits(before: Inputs, assignments: Sequence[str]) -> dict[str, object]:
    """`--set memory` ends a sweep over memory. Written as rows, its points all stay, and get that value."""
    keys, sweeps = {each.partition("=")[0] for each in assignments}, dict[str, object]()
    for step in (step for step in before.loaded.steps if step.points):
        prefix, points = f"steps.{step.name}." if step.name else "", step.points or []
        given = {key for key in _LIMITS if keys & {key, prefix + key}}
        if any(given & point.values.keys() for point in points):
            sweeps[f"{prefix}sweep"] = [{k: v for k, v in point.values.items() if k not in given} for point in points]
    return sweeps


def _indices(array: object) -> list[int] | None:
    return array_indices(array) if isinstance(array, str) else None


def snapshot_pins(before: Plan, after: Plan) -> dict[str, bool]:
    """`requeue` turns the snapshot on or off. These settings keep each job in the folder that it has worked in."""
    had = {job.step: job.snapshot is not None for job in before.jobs}
    return {
        f"steps.{job.step}.snapshot" if job.step else "snapshot": had[job.step]
        for job in after.jobs
        if job.recipe.snapshot is None and had.get(job.step) == (job.snapshot is None)
    }


def require_same_snapshot(run: Run, before: Plan, after: Plan) -> None:
    """A job finds its checkpoints only in the folder where it has worked so far."""
    old, new = ({(job.step, job.snapshot is None) for job in plan.jobs} for plan in (before, after))
    for step, _ in old ^ new:
        raise _refusal(
            run, f"with another `snapshot`, the job{_in(step)} would work in another folder", " --code current"
        )


def require_same_workdir(run: Run, before: Plan, after: Plan) -> None:
    old, new = (
        {(job.recipe.workdir, job.directives.get("chdir")) for job in plan.jobs if job.snapshot}
        for plan in (before, after)
    )
    if old and not new <= old:
        raise _refusal(run, "the run's snapshot is of another `workdir`", " --code current")


def without_effect(inputs: Inputs, steps: Collection[str], keeps_snapshot: bool) -> Iterator[Finding]:
    """What was `--set`, and does not reach the jobs of these steps."""
    given, written = overrides_in(inputs.loaded.tree), inputs.loaded.tree.entries.get("steps")
    for name, own in written.entries.items() if isinstance(written, Mapping) else ():
        for key, _ in leaves(own) if isinstance(own, Mapping) and name in steps else ():
            if key in given and f"steps.{name}.{key}" not in given:
                message = f"step {name} has its own `{key}`, which stays as it is"
                yield warning("not-changed", Place(f"--set {key}"), message, f"give `--set steps.{name}.{key}=...`")
    for key in (key for key in given if keeps_snapshot and re.search(r"(^|^steps\.[^.]+\.)snapshot\.", key)):
        message = "this counts only when a snapshot is taken, and the run keeps the one that it has"
        yield warning("not-changed", Place(f"--set {key}"), message, "add `--code current`")


def _in(step: str) -> str:
    return f" in step {step}" if step else ""


def _refusal(run: Run, message: str, options: str = "") -> Refusal:
    return refusal(
        "cannot-change", Place("--set"), message, f"make a new run with `hpcjobs rerun {run.id}{options} --set ...`"
    )
